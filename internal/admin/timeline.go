package admin

import (
	"cmp"
	"slices"
	"time"

	"github.com/dynabox/dynabox/internal/table"
)

// TimelineEntry is a step in an event's processing.
type TimelineEntry struct {
	At       time.Time
	Delay    time.Duration // since the commit; 0 if either time is unknown
	State    string        // "committed", "failed", a [table.State] or a [table.Outcome]
	Consumer string        // empty for a step in the outbox
}

// ListTimeline returns the steps that have a recorded time, the earliest first.
func (e Event) ListTimeline() (entries []TimelineEntry) {
	addEntry := func(at time.Time, state, consumer string) {
		if !at.IsZero() {
			entries = append(entries, TimelineEntry{at, max(at.Sub(cmp.Or(e.Time, at)), 0), state, consumer})
		}
	}
	if addEntry(e.Time, "committed", ""); e.State != table.StateRetained {
		addEntry(e.Since, string(e.State), "")
	}
	outboxEntryCount := len(entries) // they come first whatever the consumers' clocks say
	for _, receipt := range e.Inbox {
		if receipt.Failure == nil {
			addEntry(receipt.At, string(receipt.Outcome), receipt.Consumer)
			continue
		}
		addEntry(receipt.Failure.FirstFailedAt, "failed", receipt.Consumer)
		addEntry(cmp.Or(receipt.Failure.DeadLetteredAt, receipt.At), string(receipt.Outcome), receipt.Consumer)
	}
	slices.SortStableFunc(entries[outboxEntryCount:], func(a, b TimelineEntry) int { return a.At.Compare(b.At) })
	return entries
}
