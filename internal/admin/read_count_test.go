package admin

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dynabox/dynabox/events"
	"github.com/dynabox/dynabox/internal/table"
)

// readCounter counts the items that an operation reports as read.
type readCounter struct{ atomic.Int64 }

func (c *readCounter) addCount(count int) { c.Add(int64(count)) }

func formatUUID(index int) string { return fmt.Sprintf("01a3c0de-0000-7000-8000-%012x", index) }

// putOrdered parks the first count events of subject "a", which are in one shard.
func (f *fixture) putOrdered(count int) {
	for sequence := 1; sequence <= count; sequence++ {
		f.putParked(events.Envelope{ID: formatUUID(sequence), Subject: "a", Sequence: uint64(sequence), CorrelationID: "chain"}, "")
	}
}

func TestPreviewPrecedesTheCount(t *testing.T) {
	const eventCount = firstShardPageSize + 6
	f := newFixture(t)
	f.putOrdered(eventCount)
	for limit, test := range map[int]struct {
		readCount int
		notices   []string
	}{3: {firstShardPageSize, []string{"The list omits 27 events."}}, eventCount: {eventCount, nil}, eventCount + 1: {eventCount, nil}} {
		var counter readCounter
		var shown []Event
		plan, err := f.deployment.PlanRetry(t.Context(), ParkedSelection{Preview: Preview[Event]{limit, func(first []Event) {
			assert.EqualValues(t, test.readCount, counter.Load())
			shown = append(shown, first...)
		}}}, counter.addCount)
		require.NoError(t, err)
		assert.Equal(t, listSequences(min(limit, eventCount)), mapSlice(shown, func(e Event) uint64 { return e.Sequence }))
		assert.Equal(t, test.notices, plan.Notices)
		assert.Equal(t, eventCount, plan.EventCount)
	}
}

func TestParkedSelectionReadsOnlyTheKeysThatItNeeds(t *testing.T) {
	const orderedCount = 5
	f := newFixture(t)
	f.putOrdered(orderedCount)
	unorderedID := formatUUID(100)
	f.putParked(events.Envelope{ID: unorderedID, Subject: "b"}, "")
	f.putParked(events.Envelope{ID: "shared", Subject: "b"}, "")
	f.putParked(events.Envelope{ID: "shared", Subject: "c", Sequence: 1}, "")
	require.NotContains(t, mapSlice([]string{"a", "c", "shared"}, table.GetShard), table.GetShard(unorderedID))
	for name, test := range map[string]struct {
		selection                ParkedSelection
		eventCount, maxReadCount int
	}{
		"UUID and source":      {ParkedSelection{IDs: []string{unorderedID}, Source: "s"}, 1, 1},
		"ordered UUID":         {ParkedSelection{IDs: []string{formatUUID(2)}}, 1, orderedCount + 3},
		"UUID and subject":     {ParkedSelection{IDs: []string{formatUUID(2)}, Subject: "a"}, 1, orderedCount},
		"id in several shards": {ParkedSelection{IDs: []string{"shared"}}, 2, orderedCount + 3},
		"subject":              {ParkedSelection{Subject: "b"}, 2, 2},
	} {
		var counter readCounter
		plan, err := f.deployment.PlanDiscard(t.Context(), test.selection, counter.addCount)
		require.NoError(t, err, name)
		assert.Equal(t, test.eventCount, plan.EventCount, name)
		assert.LessOrEqual(t, int(counter.Load()), test.maxReadCount, name)
	}

	// Subject "b" has an event in the shard of subject "a".
	sharedShardID := "0"
	for index := 0; table.GetShard(sharedShardID) != table.GetShard("a"); index++ {
		sharedShardID = fmt.Sprint(index)
	}
	f.putParked(events.Envelope{ID: sharedShardID, Subject: "b"}, "")
	plan, err := f.deployment.PlanDiscard(t.Context(), ParkedSelection{Subject: "b"}, nil)
	require.NoError(t, err)
	require.NoError(t, plan.Apply(t.Context(), f.createBackup(), ignoreEvent))
	assert.Len(t, f.listParked(), orderedCount+1)
}

func TestParkedSelectionMatchesTheSubjectOfTheEventAndNotOfItsKey(t *testing.T) {
	f := newFixture(t)
	text, err := (&events.Envelope{ID: "wrong-key", Source: "s", Type: "t", Subject: "order#42"}).Encode("{}")
	require.NoError(t, err)
	f.putParked(events.Envelope{ID: "wrong-key", Subject: "order"}, text)
	f.putParked(events.Envelope{ID: "right-key", Subject: "order#42"}, "")

	plan, err := f.deployment.PlanDiscard(t.Context(), ParkedSelection{Subject: "order"}, nil)
	require.NoError(t, err)
	assert.Zero(t, plan.EventCount)

	plan, err = f.deployment.PlanDiscard(t.Context(), ParkedSelection{IDs: []string{"wrong-key", "right-key"}, Subject: "order#42"}, nil)
	require.NoError(t, err)
	assert.Equal(t, 2, plan.EventCount)
	require.NoError(t, plan.Apply(t.Context(), f.createBackup(), ignoreEvent))
	assert.Empty(t, f.listParked())
}

func TestSearchByIDReadsTheSubjectFirst(t *testing.T) {
	f := newFixture(t)
	f.putOrdered(5)
	f.putParked(events.Envelope{ID: "e", Subject: "b"}, "")
	for subject, isKeyed := range map[string]bool{"b": true, "misspelled": false} {
		var counter readCounter
		result, err := f.deployment.SearchEvents(t.Context(), SearchOptions{ID: "e", Subject: subject}, counter.addCount)
		require.NoError(t, err)
		assert.Len(t, result.matches, 1)
		assert.Equal(t, isKeyed, counter.Load() == 1, "%d items were read", counter.Load())
	}
}

func TestCorrelationSearchReportsEventsBeforeItEnds(t *testing.T) {
	const eventCount = firstScanPageSize + 1
	f := newFixture(t)
	f.putOrdered(eventCount)
	var found []Event
	tree, err := f.deployment.ReadCausationTree(t.Context(), SearchOptions{CorrelationID: "chain", OnFound: func(e []Event) { found = append(found, e...) }}, nil)
	require.NoError(t, err)
	assert.Len(t, found, firstScanPageSize)
	assert.Len(t, tree, eventCount)
}

func TestSubjectSearchReportsEventsBeforeItEnds(t *testing.T) {
	const eventCount = firstSubjectPageSize + 1
	f := newFixture(t)
	f.putOrdered(eventCount)
	var found []Event
	result, err := f.deployment.SearchEvents(t.Context(), SearchOptions{Subject: "a", OnFound: func(e []Event) { found = append(found, e...) }}, nil)
	require.NoError(t, err)
	assert.Len(t, found, firstSubjectPageSize)
	assert.Equal(t, listSequences(eventCount), mapSlice(result.matches, func(match searchMatch) uint64 { return match.Sequence }))
}

func TestParkedSelectionStopsAtAnIDOfOneSourceAndAppliesOnlyWhatItCounted(t *testing.T) {
	f := newFixture(t)
	f.putOrdered(firstShardPageSize + 1)
	f.putParked(events.Envelope{ID: formatUUID(1), Subject: "a", Sequence: firstShardPageSize + 2}, "")
	var counter readCounter
	plan, err := f.deployment.PlanDiscard(t.Context(), ParkedSelection{IDs: []string{formatUUID(1)}, Source: "s"}, counter.addCount)
	require.NoError(t, err)
	assert.EqualValues(t, firstShardPageSize, counter.Load())
	assert.Equal(t, 1, plan.EventCount)
	require.NoError(t, plan.Apply(t.Context(), f.createBackup(), ignoreEvent))
	assert.Len(t, f.listParked(), firstShardPageSize+1)
}

// newBlockedFixture holds sequence 2 of subject "a", whose sequences 1 and 7 are the dead letters e1 and e7.
func newBlockedFixture(t *testing.T, previousID string) *fixture {
	f := newFixture(t)
	held := events.Envelope{ID: "e2", Source: "s", Type: "t", Subject: "a", Sequence: 2, PreviousID: previousID}
	text, err := held.Encode("{}")
	require.NoError(t, err)
	puts := []*table.Request{f.outbox.NewHeldPut(table.CursorID{Consumer: "ledger", Source: "s", Subject: "a"}, table.Held{Sequence: 2, CloudEvent: text})}
	for id, failure := range map[string]table.Failure{"e1": {Subject: "a", Sequence: 1}, "e7": {Subject: "a", Sequence: 7}, "other": {Subject: "b", Sequence: 1}} {
		failure.Attempts, failure.DeadLetteredAt, failure.Body = 1, time.Unix(1, 0), "body"
		puts = append(puts, f.outbox.NewFailurePuts(table.InboxID{Consumer: "ledger", Source: "s", EventID: id}, failure)...)
	}
	f.outbox.WriteItems(t.Context(), nil, puts)
	require.NoError(t, table.GetFirstError(puts))
	return f
}

func TestInboxSummaryFindsAFailureThatTheHeldEventDoesNotName(t *testing.T) {
	var counter readCounter
	var partial InboxReport
	report, err := newBlockedFixture(t, "before-restore").deployment.InspectInbox(t.Context(), InboxQuery{Consumer: "ledger", Subject: "a", OnPartial: func(r InboxReport) {
		partial = r
		assert.Zero(t, counter.Load())
	}}, counter.addCount)
	require.NoError(t, err)
	assert.Equal(t, "Consumer ledger waits for a #1.", partial.Summary)
	assert.Len(t, partial.Held, 1)
	assert.Empty(t, partial.Next)
	assert.Contains(t, report.Summary, "waits for a #1, which is dead-lettered")
}

func TestInboxSummaryPrecedesTheSearchForFailures(t *testing.T) {
	f := newBlockedFixture(t, "e1")
	var counter readCounter
	var summary string
	report, err := f.deployment.InspectInbox(t.Context(), InboxQuery{Consumer: "ledger", Subject: "a", OnPartial: func(partial InboxReport) {
		summary = partial.Summary
		assert.Zero(t, counter.Load())
	}}, counter.addCount)
	require.NoError(t, err)
	assert.Contains(t, summary, "waits for a #1, which is dead-lettered")
	assert.Equal(t, summary, report.Summary)
	assert.Equal(t, []string{"e1", "e7"}, mapSlice(report.Failures, func(f Failure) string { return f.ID }))
}
