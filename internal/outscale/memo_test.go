package outscale

import (
	"testing"

	"github.com/golang/mock/gomock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestOnlyItemsThatChangedSinceTheLastReadAreDecoded(t *testing.T) {
	const (
		same    = `{"VmId":"i-1","State":"running"}`
		running = `{"VmId":"i-2","State":"running"}`
		stopped = `{"VmId":"i-2","State":"stopped"}`
	)
	bubble(t, "", func(t *testing.T) {
		client, expect := mocked(t)
		read := func(items string) ([]*VM, error) {
			expect.RoundTrip(gomock.Any()).DoAndReturn(oapiReply(`"Vms":[` + items + `],`).send)
			return client.ReadVMs(WithoutRetries(t.Context()), "")
		}
		first, err := read(same + "," + running)
		require.NoError(t, err)
		_, err = read(running + `,{"VmId":1}`)
		require.Error(t, err)

		second, err := read(stopped + "," + same)
		require.NoError(t, err)
		assert.Same(t, first[0], second[1], "a failed read forgets nothing")
		assert.Equal(t, VMStopped, second[0].State)
		assert.Equal(t, VMRunning, first[1].State)

		third, err := read(running)
		require.NoError(t, err)
		assert.Equal(t, first[1:], third)
		assert.NotSame(t, first[1], third[0], "nothing older than the last read is kept")
	})
}
