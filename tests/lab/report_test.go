package main

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAGapEndsAtOneAnswerAndASpellAfterASecond(t *testing.T) {
	for pattern, want := range map[string]cost{
		"....":           {sent: 4},
		".x.x.":          {sent: 5, failed: 2, gap: requestPeriod, spell: 3 * requestPeriod},
		"xx.xxx..x":      {sent: 9, failed: 6, gap: 3 * requestPeriod, spell: 9 * requestPeriod},
		"x...........xx": {sent: 14, failed: 3, gap: 2 * requestPeriod, spell: 2 * requestPeriod},
	} {
		var attempts []attempt
		for i, mark := range pattern {
			attempts = append(attempts, attempt{time.Unix(1, 0).Add(time.Duration(i) * requestPeriod), mark == 'x'})
		}
		assert.Equal(t, want, costOf(attempts), pattern)
	}
}

func TestOneLostRequestFailsAPlannedOperationOnWorkers(t *testing.T) {
	chosen, err := chooseScenarios([]string{"reboot-workers", "replace-workers", "kill-worker"})
	require.NoError(t, err)
	whole, oneLost := []cost{{sent: 9}, {sent: 9}}, []cost{{sent: 9}, {sent: 9, failed: 1}}
	for _, planned := range chosen[:2] {
		require.NoError(t, judge([]result{{scenario: planned, costs: whole}}))
		require.ErrorContains(t, judge([]result{{scenario: planned, costs: oneLost}}), planned.name)
	}

	kill := chosen[2]
	require.NoError(t, judge([]result{{scenario: kill, costs: oneLost}}))
	require.Error(t, judge([]result{{scenario: kill, costs: whole, err: errors.New("it never settled")}}))
	require.Error(t, judge([]result{{scenario: kill, costs: []cost{{}}}}), "no request was sent")
}

func TestAnUnknownScenarioIsRefused(t *testing.T) {
	_, err := chooseScenarios([]string{"reboot"})
	assert.ErrorContains(t, err, "choose among reboot-workers")
}

func TestTheImageRunsAsTheDockerfileSays(t *testing.T) {
	dockerfile, err := os.ReadFile("../../Dockerfile")
	require.NoError(t, err)
	config, err := lastStage(string(dockerfile))
	require.NoError(t, err)
	assert.Equal(
		t,
		imageConfig{Entrypoint: []string{"/bin/osc-ccm"}, Env: []string{"PATH=/bin"}, User: "65532:65532"},
		config,
	)
}
