package inproc

import (
	"testing"

	"github.com/stretchr/testify/require"
	v1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

func TestAWatchDeliversWhatWasDeletedSinceItsList(t *testing.T) {
	server := newAPIServer()
	for _, name := range []string{"stays", "leaves"} {
		require.NoError(t, server.Tracker.Add(&v1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}))
	}
	nodes := server.Client(func() bool { return true }).CoreV1().Nodes()
	list, err := nodes.List(t.Context(), metav1.ListOptions{})
	require.NoError(t, err)
	require.NoError(t, server.Tracker.Delete(nodesResource, "", "leaves"))

	w, err := nodes.Watch(t.Context(), metav1.ListOptions{ResourceVersion: list.ResourceVersion})
	require.NoError(t, err)
	require.Len(t, w.ResultChan(), 1)
	event := <-w.ResultChan()
	require.Equal(t, watch.Deleted, event.Type)
	require.Equal(t, "leaves", event.Object.(*v1.Node).Name)
}
