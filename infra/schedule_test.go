package infra_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dynabox/dynabox/infra"
	"github.com/dynabox/dynabox/internal/emulator"
	"github.com/dynabox/dynabox/internal/relay"
	"github.com/dynabox/dynabox/store"
)

// exerciseSchedules commits due schedules and calls fire, so that it reads and deletes both single items and batches.
func (b *bank) exerciseSchedules(account string, fire func()) {
	b.setUnavailable(false)
	for _, keys := range [][]string{{"single"}, {"first", "second"}} {
		var schedules, cancellations store.Tx
		for _, key := range keys {
			schedules.Schedule(key, time.Now().Add(-time.Second), moneyMoved{account, key})
		}
		require.NoError(b.t, b.writer.Commit(b.t.Context(), &schedules))
		fire()

		var cancelled store.Tx
		for _, key := range keys {
			cancelled.Schedule(key, time.Now().Add(-time.Second), moneyMoved{account, "cancelled"})
			cancellations.CancelSchedule(key)
		}
		require.NoError(b.t, b.writer.Commit(b.t.Context(), &cancelled))
		require.NoError(b.t, b.writer.Commit(b.t.Context(), &cancellations))
		fire()
	}
	for name, handler := range b.handlers {
		if name != "latest" { // it may skip a stale event
			assert.ElementsMatch(b.t, []string{"single", "first", "second"}, handler.steps, name)
		}
	}
}

// fireWithSweeper discards the stream's pointers, so that only the sweeper fires and publishes.
func (b *bank) fireWithSweeper() {
	b.expireStreamRecords()
	_, err := b.sweeper.Relay.SweepPending(b.t.Context(), relay.SweepOptions{})
	require.NoError(b.t, err)
	b.expireStreamRecords() // the relay would publish a second copy
}

// exerciseRunOnce repeats a command that fails the second time, which reads the stored result.
func (b *bank) exerciseRunOnce() {
	for _, commandErr := range []error{nil, assert.AnError} {
		result, err := b.writer.RunOnce(b.t.Context(), "client", "once", nil, func(context.Context, *store.Tx) (int, error) { return 7, commandErr })
		require.NoError(b.t, err)
		assert.Equal(b.t, 7, result)
	}
}

func TestScheduleQueuePoliciesMatchCalls(t *testing.T) {
	stack := newStack(newApp(t), "Bank", emulator.Account)
	newBank(stack, infra.OutboxProps{ScheduleQueue: true}, "once")
	tpl, findings := synthesizeWithNag(t, stack)
	assert.Empty(t, findings)
	t.Parallel()
	b := deployBank(newFixtureWithOptions(t, emulator.Options{IgnoreDeadlines: true}), tpl) // the relay abandons a send after 1 second
	b.exerciseSchedules("fast", b.runUntilIdle)

	// This is beyond the queue's maximum delay, so the sweeper sends it when it is nearly due.
	var tx store.Tx
	tx.Schedule("distant", time.Now().Add(time.Hour), moneyMoved{"distant", "distant"})
	require.NoError(t, b.writer.Commit(t.Context(), &tx))
	b.runUntilIdle()
	_, err := b.openRelay(tpl.getResource(t, "Outbox/Sweeper/Function"), time.Hour-time.Minute).SweepPending(t.Context(), relay.SweepOptions{})
	require.NoError(t, err)
	b.setUnavailable(false)
	b.fireRetainedWithRelay = true
	b.exerciseAllPaths()
	assert.Equal(t, "OldestOverdueScheduleSeconds", tpl.getResource(t, "Outbox/ScheduleOverdueAlarm").getProperty("MetricName").toString())
}

func TestOutboxWithoutScheduleQueueAddsNoResourceForSchedules(t *testing.T) {
	tpl := getBankTemplate(t, infra.Bus, allConsumerNames...)
	for _, r := range tpl.resources {
		assert.NotRegexp(t, "Schedule(Queue|Mapping|Overdue)", r.path)
	}
	assert.Contains(t, tpl.getResource(t, "Outbox/OldestPendingAlarm").getProperty("Metrics").toJSON(), `"OldestOverdueScheduleSeconds"`)
}
