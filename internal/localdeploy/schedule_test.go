package localdeploy_test

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dynabox/dynabox/internal/clock"
	"github.com/dynabox/dynabox/internal/emulator"
	"github.com/dynabox/dynabox/internal/jsonvalue"
	"github.com/dynabox/dynabox/internal/localdeploy"
	"github.com/dynabox/dynabox/internal/relay"
	"github.com/dynabox/dynabox/store"
)

// withoutDeadlines is for tests of the schedule queue, because the relay abandons a send after 1 second.
var withoutDeadlines = localdeploy.Options{Endpoint: emulator.Options{IgnoreDeadlines: true}}

func scheduleNumber(t *testing.T, d *localdeploy.Deployment, n int, delay time.Duration) {
	t.Helper()
	writer, err := d.NewStore(source)
	require.NoError(t, err)
	var tx store.Tx
	tx.Schedule(strconv.Itoa(n), time.Now().Add(delay), counted{n})
	require.NoError(t, writer.Commit(t.Context(), &tx))
}

func pollStream(t *testing.T, d *localdeploy.Deployment) {
	t.Helper()
	for {
		recordCount, err := d.Stream.PollOnce(t.Context())
		require.NoError(t, err)
		if recordCount == 0 {
			return
		}
	}
}

// listQueueDelays rounds to even minutes, which allows the test a minute of elapsed time.
func listQueueDelays(t *testing.T, d *localdeploy.Deployment) (delays []time.Duration) {
	t.Helper()
	messages, err := d.ListUnblockedMessages(d.ScheduleQueueURL)
	require.NoError(t, err)
	for _, m := range messages {
		delays = append(delays, m.RemainingDelay.Round(2*time.Minute))
	}
	return delays
}

func requirePendingCount(t *testing.T, d *localdeploy.Deployment, expected int) {
	t.Helper()
	pendingCount, err := d.CountPending(t.Context())
	require.NoError(t, err)
	require.Equal(t, expected, pendingCount)
}

func TestQueueFiresEarlierOrderedSchedulesFirst(t *testing.T) {
	d := startDeployment(t, withoutDeadlines)
	var sequenceByNumber sync.Map
	d.ObserveEvents(func(cloudEvent []byte) {
		event := jsonvalue.Value(cloudEvent)
		sequenceByNumber.Store(string(event.GetMember("data").GetMember("N")), event.GetMember("sequence").UnquoteOrEmpty()[19:])
	})
	removeFault := d.InjectFault(emulator.Fault{Kind: emulator.AccessDenied, Service: emulator.SQS})
	scheduleNumber(t, d, 1, -time.Minute)
	pollStream(t, d)
	removeFault()
	scheduleNumber(t, d, 2, -time.Second)
	scheduleNumber(t, d, 3, 10*time.Minute)
	scheduleNumber(t, d, 4, time.Hour)
	pollStream(t, d)
	require.Equal(t, []time.Duration{0, 10 * time.Minute}, listQueueDelays(t, d))

	_, err := d.ScheduleQueue.PollOnce(t.Context())
	require.NoError(t, err)
	pollStream(t, d)
	assert.Equal(t, map[any]any{"1": "1", "2": "2"}, maps.Collect(sequenceByNumber.Range))
}

func TestEarlyMessageIsDelayedAgain(t *testing.T) {
	d := startDeployment(t, withoutDeadlines)
	scheduleNumber(t, d, 1, 10*time.Minute)
	pollStream(t, d)
	_, err := d.ExpireVisibilityTimeouts(d.ScheduleQueueURL)
	require.NoError(t, err)
	messageCount, err := d.ScheduleQueue.PollOnce(t.Context())
	require.NoError(t, err)
	require.Equal(t, 1, messageCount)
	requirePendingCount(t, d, 0)
	assert.Equal(t, []time.Duration{10 * time.Minute}, listQueueDelays(t, d))
}

func TestHungScheduleQueueDoesNotBlockTheStream(t *testing.T) {
	d := startDeployment(t, localdeploy.Options{})
	d.InjectFault(emulator.Fault{Kind: emulator.Hang, Service: emulator.SQS})
	const batchCount = 3
	for n := range batchCount {
		scheduleNumber(t, d, n, time.Minute)
		commitNumbers(t, d, 1)
		pollStream(t, d)
		requirePendingCount(t, d, 0)
	}
	assert.Less(t, d.GetInjectionCount(emulator.Hang), batchCount, "the relay suspends its sends after a timeout")
}

func TestLookAheadSendsEachDistantScheduleOnce(t *testing.T) {
	d := startDeployment(t, withoutDeadlines)
	scheduleNumber(t, d, 1, 14*time.Minute) // the relay's to send
	scheduleNumber(t, d, 2, 16*time.Minute)
	scheduleNumber(t, d, 3, time.Hour)
	sweeper, err := relay.Open(d.NewConfig(), relay.Settings{
		Schema: d.GetSchema(), Destination: d.Destination, ScheduleQueue: d.ScheduleQueueURL, Clock: clock.NewSkewed(12 * time.Minute),
	}, nil, nil)
	require.NoError(t, err)
	for range 2 {
		_, err := sweeper.SweepPending(t.Context(), relay.SweepOptions{})
		require.NoError(t, err)
		assert.Equal(t, []time.Duration{4 * time.Minute}, listQueueDelays(t, d))
	}
}

func TestAdvanceFiresAHandlersScheduleBeforeLaterOnes(t *testing.T) {
	d := startDeployment(t, localdeploy.Options{})
	const scheduleCount = 20
	var expected, actual []int
	for n := 0; n < scheduleCount; n += 2 {
		scheduleNumber(t, d, n, time.Duration(n+1)*time.Hour)
		expected = append(expected, n, n+1)
	}
	_, err := d.AddConsumer(t.Context(), store.NewConsumer("reader", store.From(source, store.On(func(_ context.Context, tx *store.Tx, m store.Message[counted]) error {
		if actual = append(actual, m.Data.N); m.Data.N%2 == 0 {
			tx.Schedule("odd", m.Time.Add(time.Hour), counted{m.Data.N + 1})
		}
		return nil
	}))), localdeploy.ConsumerOptions{Source: source})
	require.NoError(t, err)
	require.NoError(t, d.Advance(t.Context(), 24*time.Hour))
	assert.Equal(t, expected, actual)
}

type timerExpired struct{ DueAt time.Time }

func (timerExpired) EventType() string { return "timer.expired" }

// BenchmarkScheduleLateness measures the time from a schedule's due time to its publication.
func BenchmarkScheduleLateness(b *testing.B) {
	const timerCount = 1000
	d, err := localdeploy.StartDeployment(b.Context(), localdeploy.Options{})
	require.NoError(b, err)
	writer, err := d.NewStore(source)
	require.NoError(b, err)
	ctx, cancel := context.WithCancel(b.Context())
	var runner sync.WaitGroup
	runner.Go(func() { d.Run(ctx) })
	defer func() { cancel(); runner.Wait(); assert.NoError(b, d.Close()) }()
	var lateness []time.Duration
	var publishedCount atomic.Int64
	stopObserving := d.ObserveEvents(func(cloudEvent []byte) {
		dueAt, _ := time.Parse(time.RFC3339, jsonvalue.Value(cloudEvent).GetMember("data").GetMember("DueAt").UnquoteOrEmpty())
		lateness = append(lateness, time.Since(dueAt))
		publishedCount.Add(1)
	})
	for b.Loop() {
		expectedCount := publishedCount.Load() + timerCount
		for i := range timerCount {
			var tx store.Tx
			dueAt := time.Now().Add(2*time.Second + time.Duration(i)*5*time.Millisecond)
			tx.Schedule(strconv.Itoa(i), dueAt, timerExpired{dueAt})
			require.NoError(b, writer.Commit(ctx, &tx))
		}
		require.Eventually(b, func() bool { return publishedCount.Load() >= expectedCount }, 2*time.Minute, 10*time.Millisecond)
	}
	stopObserving()
	slices.Sort(lateness)
	b.ReportMetric(lateness[0].Seconds(), "min-s")
	b.ReportMetric(lateness[len(lateness)*99/100].Seconds(), "p99-s")
}
