package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dynabox/dynabox/events"
	"github.com/dynabox/dynabox/internal/clock"
	"github.com/dynabox/dynabox/internal/table"
)

// firstSubjectPageSize exceeds firstScanPageSize, because a search for a subject reads the history of only one shard.
const firstSubjectPageSize = 192

func newIDScan(outboxes []*table.Table, event EventReference) (*eventScan, error) {
	if event.ID == "" || len(event.ID) > events.MaxIDBytes {
		return nil, fmt.Errorf("the id is %d bytes; the maximum is %d, and it must not be empty", len(event.ID), events.MaxIDBytes)
	}
	if err := validateSubject(event.Subject); err != nil {
		return nil, err
	}
	scan := newEventScan(func(stored table.StoredEvent) (table.StoredEvent, bool) {
		return stored, strings.EqualFold(stored.ID, event.ID) && (event.Source == "" || event.Source == stored.Source)
	})
	scan.priorityShard = table.GetShard(event.ID) // that of a pending or parked event, unless it is ordered
	for _, outbox := range outboxes {
		for shard := range table.ShardCount {
			if event.Subject == "" || shard == scan.priorityShard || shard == table.GetShard(event.Subject) {
				scan.addUnpublishedRanges(outbox, shard, event.Subject)
				scan.addRanges(outbox, table.EventRange{State: table.StatePublished, Shard: shard, ID: event.ID})
			}
		}
	}
	return scan, nil
}

func validateSubject(subject string) error {
	if len(subject) > events.MaxSubjectBytes {
		return fmt.Errorf("the subject is %d bytes; the maximum is %d", len(subject), events.MaxSubjectBytes)
	}
	return nil
}

// findID returns the events that match event, in either letter case of its id. Without event.Subject it reads pending
// and parked events of every subject, and reports each to onProgress. With shouldStopAtMatch it ends after the first
// step that finds an event.
func findID(ctx context.Context, outbox *table.Table, event EventReference, shouldStopAtMatch bool, onProgress ProgressFunc) ([]table.StoredEvent, error) {
	scan, err := newIDScan([]*table.Table{outbox}, event)
	for err == nil && !scan.isComplete() && (!shouldStopAtMatch || len(scan.matches) == 0) {
		err = scan.readStep(ctx, onProgress)
	}
	if err != nil {
		return nil, err
	}
	return listMatchedEvents(scan), nil
}

// isUniqueID reports whether id is a UUIDv7, which two events share only if one source copied it from another. A search
// that only displays its result stops at the first match of such an id.
func isUniqueID(id string) bool { return !clock.ParseUUIDTime(id).IsZero() }

func listMatchedEvents(scan *eventScan) []table.StoredEvent {
	return mapSlice(scan.listMatches(), func(match searchMatch) table.StoredEvent { return match.StoredEvent })
}

// findSubject returns the pending, parked and published events that options selects by Subject, Source and Since. They
// are oldest first and without their data, which [table.Table.ReloadEvent] reads.
func findSubject(ctx context.Context, outbox *table.Table, options SearchOptions, onProgress ProgressFunc) ([]table.StoredEvent, error) {
	if err := validateSubject(options.Subject); err != nil {
		return nil, err
	}
	history, err := outbox.ListHistoryRanges(ctx, table.GetShard(options.Subject), options.Since, time.Now())
	if err != nil {
		return nil, err
	}
	scan := newEventScan(func(stored table.StoredEvent) (table.StoredEvent, bool) {
		if stored.Subject != options.Subject || options.Source != "" && stored.Source != options.Source || isPublishedBefore(stored, options.Since) {
			return stored, false
		}
		return stored.WithoutData(), true
	})
	scan.pageSize = firstSubjectPageSize
	for shard := range table.ShardCount {
		scan.addUnpublishedRanges(outbox, shard, options.Subject)
	}
	scan.addRanges(outbox, history...)
	if err := scan.readRemaining(ctx, options.OnFound, onProgress); err != nil {
		return nil, err
	}
	found := listMatchedEvents(scan)
	sortSubjectEvents(found)
	return found, nil
}

// sortSubjectEvents sorts one subject's events, oldest first.
func sortSubjectEvents(found []table.StoredEvent) {
	slices.SortStableFunc(found, func(a, b table.StoredEvent) int {
		return cmp.Or(a.Time.Compare(b.Time), cmp.Compare(a.Sequence, b.Sequence))
	})
	// Within one source, sequences take precedence over writers' clocks. An unreadable event has no time.
	if !slices.ContainsFunc(found, func(event table.StoredEvent) bool { return event.Sequence == 0 || event.Source != found[0].Source }) {
		slices.SortStableFunc(found, func(a, b table.StoredEvent) int { return cmp.Compare(a.Sequence, b.Sequence) })
	}
}
