package loadbalancer

import (
	"testing"

	"github.com/stretchr/testify/assert"
	discovery "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

func TestADeletedEndpointSliceQueuesItsServiceAlsoIfTheWatchMissedIt(t *testing.T) {
	slice := trimSlice(&discovery.EndpointSlice{ObjectMeta: metav1.ObjectMeta{
		Namespace: "shop", Name: "web-1", Labels: map[string]string{discovery.LabelServiceName: "web"},
	}})
	for name, deleted := range map[string]any{
		"seen":   slice,
		"missed": cache.DeletedFinalStateUnknown{Key: "shop/web-1", Obj: slice},
	} {
		var changed []string
		handler := endpointHandler(func(service cache.ObjectName) { changed = append(changed, service.String()) })
		assert.NotPanics(t, func() { handler.OnDelete(deleted) }, name)
		assert.Equal(t, []string{"shop/web"}, changed, name)
	}
}
