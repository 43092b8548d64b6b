package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/dynabox/dynabox/internal/admin/display"
	"github.com/dynabox/dynabox/internal/table"
)

// ParkedSelection selects parked events. An empty field matches every event.
type ParkedSelection struct {
	IDs        []string // matched in either letter case, and in every source that uses them
	ErrorGroup string   // a [FailureGroup.ID]
	Source     string   // with IDs, the search ends when all are found
	Subject    string   // the only field that selects a key range
	Preview    Preview[Event]
}

func (d *Deployment) newNotParkedError(id string) error {
	return fmt.Errorf("no parked event has id %q; see %s", id, d.FormatCommand("parked", "list"))
}

func (d *Deployment) selectParked(ctx context.Context, selection ParkedSelection, isEligible func(table.StoredEvent) bool, onProgress ProgressFunc) (*ParkedPlan, error) {
	outbox, err := d.openOutbox(ctx)
	if err = cmp.Or(err, validateSubject(selection.Subject)); err != nil {
		return nil, err
	}
	p := &ParkedPlan{outbox: outbox.Table, subject: selection.Subject}
	sourcesByID := map[string][]string{} // of the events found, by lower-case id
	isCounted := map[table.Key]bool{}    // of the events with those ids
	var isIDShard [table.ShardCount]bool
	for _, id := range selection.IDs {
		id = strings.ToLower(id)
		sourcesByID[id], isIDShard[table.GetShard(id)] = nil, true
	}
	isMatch := func(event table.StoredEvent) bool {
		_, isListed := sourcesByID[strings.ToLower(event.ID)]
		return (isListed || len(selection.IDs) == 0) && isInErrorGroup(event.Reason, selection.ErrorGroup) &&
			(selection.Source == "" || selection.Source == event.Source) && (selection.Subject == "" || selection.Subject == event.Subject)
	}
	p.selects = func(event table.StoredEvent) bool { return isMatch(event) && isEligible(event) }

	preview := selection.Preview.newBuffer(CompareEventKeys)
	isMissing := func(id string) bool { return len(sourcesByID[strings.ToLower(id)]) == 0 }
	var isComplete atomic.Bool // no unread item can match
	var mutex sync.Mutex
	addPage := func(page []table.StoredEvent) error {
		mutex.Lock()
		defer mutex.Unlock()
		onProgress.addCount(len(page))
		for _, event := range page {
			if !isMatch(event) || isCounted[event.Key] {
				continue
			}
			if id := strings.ToLower(event.ID); len(selection.IDs) > 0 {
				sourcesByID[id], isCounted[event.Key] = append(sourcesByID[id], event.Source), true
			}
			if isEligible(event) {
				p.addEvent(event)
				preview.addItem(convertMetadata(event))
			} else if p.unreadableCount++; p.unreadableCount == 1 || event.Key.Sort < p.firstUnreadable.Key.Sort {
				p.firstUnreadable = event
			}
		}
		if len(selection.IDs) == 0 || slices.ContainsFunc(selection.IDs, isMissing) {
			return nil
		}
		if preview.flushItems(); selection.Source == "" {
			return nil // another source may use one of the ids
		}
		isComplete.Store(true)
		return errSkipRemainingPages
	}
	readShards := func(areIDShards bool) error {
		return table.ForEachShard(ctx, func(ctx context.Context, shard int) error {
			if isIDShard[shard] != areIDShards || isComplete.Load() {
				return nil
			}
			return forEachParkedPage(ctx, p.outbox, shard, p.subject, addPage)
		})
	}
	// An unordered event is in the shard of its id.
	if err = readShards(true); err == nil {
		err = readShards(false)
	}
	// A writer in another language may have given the event a wrong key.
	if err == nil && p.subject != "" && slices.ContainsFunc(selection.IDs, isMissing) {
		p.subject, isIDShard = "", [table.ShardCount]bool{}
		err = readShards(false)
	}
	if err != nil {
		return nil, err
	}
	if index := slices.IndexFunc(selection.IDs, isMissing); index >= 0 {
		return nil, d.newNotParkedError(selection.IDs[index])
	}
	p.Notices = preview.finishPreview("event")
	for _, id := range sortUnique(mapSlice(selection.IDs, strings.ToLower)) {
		if sources := sortUnique(sourcesByID[id]); len(sources) > 1 {
			p.Notices = append(p.Notices, fmt.Sprintf("Id %s selects an event of each of these sources: %s. To select one, add --source.", id, display.FormatList(sources)))
		}
	}
	return p, nil
}
