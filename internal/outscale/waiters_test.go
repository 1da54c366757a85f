package outscale

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestASharedReadHasThePresentPriorityOfItsHighestWaiter(t *testing.T) {
	waiters := NewWaiters()
	read := waiters.Context(t.Context())
	assert.Equal(t, Background, priorityOf(read))

	owner := NewService
	waiters.Add(WithPriorityFunc(t.Context(), func() Priority { return owner }))
	waiters.Add(WithPriority(t.Context(), Routine))
	assert.Equal(t, Routine, priorityOf(read))

	owner = Traffic
	assert.Equal(t, Traffic, priorityOf(read))
}
