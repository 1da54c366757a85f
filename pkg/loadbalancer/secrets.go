package loadbalancer

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	"github.com/osc-ccm/osc-ccm/internal/certs"
	"github.com/osc-ccm/osc-ccm/internal/kube"
	"github.com/osc-ccm/osc-ccm/internal/lists"
)

// secretTypes are the types of Secret that may hold a certificate. The others, such as the tokens of service accounts
// and the large records of Helm, are never fetched.
var secretTypes = []v1.SecretType{v1.SecretTypeTLS, v1.SecretTypeOpaque}

// secretWatch follows the Secrets of the namespaces in which it may.
type secretWatch struct {
	// informers has one informer for each namespace and type, since a field selector cannot name two types.
	informers map[string][]cache.SharedIndexInformer
}

// tlsSecret is all that is kept of a Secret.
type tlsSecret struct {
	metav1.ObjectMeta
	crt, key []byte
	// pair is set once it has been parsed, which is slow.
	pair atomic.Pointer[certs.Pair]
}

func newSecretWatch(client kubernetes.Interface, namespaces []string, changed func()) *secretWatch {
	w := &secretWatch{informers: map[string][]cache.SharedIndexInformer{}}
	for _, namespace := range namespaces {
		w.informers[namespace] = lists.Map(secretTypes, func(secretType v1.SecretType) cache.SharedIndexInformer {
			return newSecretInformer(client, namespace, secretType, changed)
		})
	}
	return w
}

func newSecretInformer(
	client kubernetes.Interface, namespace string, secretType v1.SecretType, changed func(),
) cache.SharedIndexInformer {
	ofType := func(options *metav1.ListOptions) { options.FieldSelector = "type=" + string(secretType) }
	informer := coreinformers.NewFilteredSecretInformer(client, namespace, 0, nil, ofType)
	utilruntime.Must(informer.SetTransform(func(object any) (any, error) {
		if secret, ok := object.(*v1.Secret); ok {
			return trimSecret(secret), nil
		}
		return object, nil
	}))
	_, err := informer.AddEventHandler(cache.FilteringResourceEventHandler{
		// Most Opaque Secrets have no certificate, and their changes concern no Service.
		FilterFunc: func(object any) bool {
			secret, ok := object.(*tlsSecret)
			return !ok || len(secret.crt) > 0
		},
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    func(any) { changed() },
			UpdateFunc: func(_, _ any) { changed() },
			DeleteFunc: func(any) { changed() },
		},
	})
	utilruntime.Must(err) // It fails only on an informer that has stopped.
	return informer
}

func trimSecret(secret *v1.Secret) *tlsSecret {
	return &tlsSecret{
		ObjectMeta: metav1.ObjectMeta{
			Namespace:       secret.Namespace,
			Name:            secret.Name,
			ResourceVersion: secret.ResourceVersion,
		},
		crt: secret.Data[v1.TLSCertKey],
		key: secret.Data[v1.TLSPrivateKeyKey],
	}
}

// start waits only briefly for the first lists: a namespace that lacks its Role must not hold up the others.
func (w *secretWatch) start(ctx context.Context) {
	var synced []cache.InformerSynced
	for _, informers := range w.informers {
		for _, informer := range informers {
			go informer.RunWithContext(ctx)
			synced = append(synced, informer.HasSynced)
		}
	}
	brief, cancel := context.WithTimeout(ctx, kube.Timeout)
	defer cancel()
	cache.WaitForCacheSync(brief.Done(), synced...)
}

var errNoSecret = errors.New("it does not exist, or is not of type " + string(v1.SecretTypeTLS) + " or Opaque")

func (w *secretWatch) get(namespace, name string) (*certs.Pair, error) {
	for _, informer := range w.informers[namespace] {
		if !informer.HasSynced() {
			return nil, errors.New("the namespace's Secrets cannot be listed; " +
				"check that it has osc-ccm's Role, which the chart makes from tlsSecretNamespaces")
		}
		object, _, _ := informer.GetStore().GetByKey(namespace + "/" + name) // A store in memory does not fail.
		if secret, ok := object.(*tlsSecret); ok {
			return secret.validPair()
		}
	}
	return nil, errNoSecret
}

func (s *tlsSecret) validPair() (*certs.Pair, error) {
	if pair := s.pair.Load(); pair != nil && time.Now().Before(pair.NotAfter) {
		return pair, nil
	}
	pair, err := certs.Parse(s.crt, s.key, time.Now())
	if err != nil {
		return nil, err
	}
	s.pair.Store(&pair)
	return &pair, nil
}
