package loadbalancer

import (
	"testing"

	"github.com/stretchr/testify/assert"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestOnlyTheCertificateAndTheKeyOfASecretAreKept(t *testing.T) {
	applied := map[string]string{v1.LastAppliedConfigAnnotation: "all the data"}
	kept := trimSecret(&v1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "app", Annotations: applied},
		Data:       map[string][]byte{"tls.crt": []byte("crt"), "tls.key": []byte("key"), "password": []byte("other")},
	})
	want := &tlsSecret{ObjectMeta: metav1.ObjectMeta{Name: "app"}, crt: []byte("crt"), key: []byte("key")}
	assert.Equal(t, want, kept)
}
