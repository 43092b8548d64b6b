package admin

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/dynabox/dynabox/internal/admin/display"
	"github.com/dynabox/dynabox/internal/table"
)

// ParkedPlan is a retry or a discard of parked events. Its size does not depend on the number of events.
type ParkedPlan struct {
	Summary
	EventCount int
	// NeedsBackup is true if Apply deletes or replaces a stored event.
	NeedsBackup bool
	// ExcludedErr describes the unreadable events that a retry excludes, if there are any.
	ExcludedErr error

	hasOrdered      bool
	unreadableCount int
	firstUnreadable table.StoredEvent

	outbox  *table.Table
	subject string // limits the keys that are read, unless it is empty
	shards  [table.ShardCount]shardPlan
	selects func(table.StoredEvent) bool
	// write changes one event, and returns it as the result reports it.
	write func(context.Context, table.StoredEvent) (table.StoredEvent, error)
}

type shardPlan struct {
	// Apply excludes the events that the operator has not confirmed: those parked after lastParkedAt, and those whose
	// keys follow lastSort, which the plan may not have read. lastSort is empty if the shard has no planned event.
	lastParkedAt time.Time
	lastSort     string
}

// PlanDiscard plans the deletion of the selected parked events.
func (d *Deployment) PlanDiscard(ctx context.Context, selection ParkedSelection, onProgress ProgressFunc) (*ParkedPlan, error) {
	plan, err := d.selectParked(ctx, selection, func(table.StoredEvent) bool { return true }, onProgress)
	if err != nil {
		return nil, err
	}
	plan.NeedsBackup = true
	plan.write = func(ctx context.Context, event table.StoredEvent) (table.StoredEvent, error) {
		return event, plan.outbox.DiscardParked(ctx, event)
	}
	plan.summarizeChange("back up and delete %s, although the business write committed. A discarded event reaches no consumer.")
	if plan.hasOrdered {
		plan.Action += " An ordered event leaves a gap, which blocks each in-order consumer until you run dynabox inbox skip."
	}
	return plan, nil
}

// PlanRetry plans making the readable parked events of selection pending again.
func (d *Deployment) PlanRetry(ctx context.Context, selection ParkedSelection, onProgress ProgressFunc) (*ParkedPlan, error) {
	plan, err := d.selectParked(ctx, selection, func(event table.StoredEvent) bool { return event.Unreadable == nil }, onProgress)
	if err != nil {
		return nil, err
	}
	plan.write = func(ctx context.Context, event table.StoredEvent) (table.StoredEvent, error) {
		return event, plan.outbox.RequeueParked(ctx, event, time.Now())
	}
	plan.summarizeChange("make %s pending again.")
	if first := plan.firstUnreadable; plan.unreadableCount > 0 {
		plan.ExcludedErr = fmt.Errorf("event %s is unreadable, and stays parked (%w); correct it with %s",
			first.ID, first.Unreadable, d.FormatCommand("parked", "retry", first.ID, "--event", "FILE"))
		if plan.unreadableCount > 1 {
			plan.ExcludedErr = fmt.Errorf("%d events were not retried: %w", plan.unreadableCount, plan.ExcludedErr)
		}
		if plan.EventCount == 0 {
			return nil, plan.ExcludedErr
		}
	}
	return plan, nil
}

// summarizeChange sets p.Action. actionFormat takes the event count.
func (p *ParkedPlan) summarizeChange(actionFormat string) {
	if p.EventCount > 0 {
		p.Action = fmt.Sprintf(actionFormat, display.FormatCount(p.EventCount, "parked event"))
	}
}

func (p *ParkedPlan) addEvent(event table.StoredEvent) {
	p.EventCount++
	p.hasOrdered = p.hasOrdered || event.Sequence > 0
	shard := &p.shards[event.GetShard()]
	if shard.lastSort = max(shard.lastSort, event.Key.Sort); event.Since.After(shard.lastParkedAt) {
		shard.lastParkedAt = event.Since
	}
}

// ForEachEvent passes the planned events to visit, one call at a time, and changes nothing.
func (p *ParkedPlan) ForEachEvent(ctx context.Context, visit func(Event) error) error {
	visit = serializeCalls(visit)
	return p.forEachPage(ctx, func(_ context.Context, page []table.StoredEvent) error {
		for _, event := range page {
			if err := visit(convertEvent(event)); err != nil {
				return err
			}
		}
		return nil
	})
}

// Apply changes the planned events and passes each changed one to report, one call at a time. If p.NeedsBackup, an
// event is synced to backup before it is changed; otherwise backup may be nil.
//
// Shards are written concurrently and each in key order, so a subject's ordered events stay in sequence. The first
// error, of report too, stops it. Writes in flight are completed and reported.
func (p *ParkedPlan) Apply(ctx context.Context, backup *Backup, report func(Event) error) error {
	report = serializeCalls(report)
	return p.forEachPage(ctx, func(ctx context.Context, page []table.StoredEvent) error {
		if p.NeedsBackup {
			if err := backup.appendItems(page); err != nil {
				return err
			}
		}
		for _, event := range page {
			if err := ctx.Err(); err != nil {
				return err
			}
			changed, err := p.write(context.WithoutCancel(ctx), event)
			if err != nil {
				return fmt.Errorf("event %s: %w", event.ID, err)
			}
			if err := report(convertEvent(changed)); err != nil {
				return err
			}
		}
		return nil
	})
}

func (p *ParkedPlan) forEachPage(ctx context.Context, visit func(context.Context, []table.StoredEvent) error) error {
	return table.ForEachShard(ctx, func(ctx context.Context, shard int) error {
		planned := p.shards[shard]
		if planned.lastSort == "" {
			return nil
		}
		return forEachParkedPage(ctx, p.outbox, shard, p.subject, func(page []table.StoredEvent) error {
			isLast := len(page) > 0 && page[len(page)-1].Key.Sort >= planned.lastSort
			page = slices.DeleteFunc(page, func(event table.StoredEvent) bool {
				return event.Key.Sort > planned.lastSort || event.Since.After(planned.lastParkedAt) || !p.selects(event)
			})
			var err error
			if len(page) > 0 {
				err = visit(ctx, page)
			}
			if err == nil && isLast {
				return errSkipRemainingPages
			}
			return err
		})
	})
}
