package erasure

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"sync"

	"github.com/dynabox/dynabox/internal/table"
)

// maxBufferedItems is the number of keys that one query collects before it deletes them.
const maxBufferedItems = 200

// pass counts, and optionally deletes, each of the subject's items once.
type pass struct {
	*Eraser
	shouldDelete bool
	consumers    []string

	mutex  sync.Mutex // guards the counts
	report *Report
}

// deleteItems reads the item kinds in the order in which data is copied between them, so an event that moves during a
// pass is found in its earlier state or its later one.
func (e *Eraser) deleteItems(ctx context.Context, report *Report) error {
	p := &pass{Eraser: e, report: report, shouldDelete: true}
	return runSteps(ctx, p.visitSchedules, p.checkBlockers, p.visitRetained, p.visitHistory, p.visitHeld, p.visitFailures)
}

func runSteps(ctx context.Context, steps ...func(context.Context) error) error {
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

func (p *pass) visitRetained(ctx context.Context) error {
	if err := p.visitQuery(ctx, &p.report.Retained, p.table.QueryErasableRetained(ctx, p.request.SubjectID)); err != nil {
		return fmt.Errorf("retained events: %w", err)
	}
	// No snapshot can be stored once its event is deleted.
	if err := p.visitQuery(ctx, &p.report.Snapshots, p.table.QueryErasableSnapshots(ctx, p.request.SubjectID)); err != nil {
		return fmt.Errorf("snapshots: %w", err)
	}
	return nil
}

func (p *pass) visitHistory(ctx context.Context) error {
	if err := p.visitQuery(ctx, &p.report.History, p.table.QueryErasableHistory(ctx, p.request.SubjectID)); err != nil {
		return fmt.Errorf("history: %w", err)
	}
	return nil
}

// visitHeld also sets p.consumers.
func (p *pass) visitHeld(ctx context.Context) (err error) {
	if p.consumers, err = p.listConsumers(ctx); err != nil {
		return err
	}
	for _, consumer := range p.consumers {
		if err := p.visitQuery(ctx, &p.report.Held, p.table.QueryErasableHeld(ctx, p.request.SubjectID, consumer)); err != nil {
			return fmt.Errorf("held events of consumer %q: %w", consumer, err)
		}
	}
	return nil
}

func (p *pass) visitFailures(ctx context.Context) error {
	for _, consumer := range p.consumers {
		if err := table.ForEachShard(ctx, func(ctx context.Context, shard int) error {
			return p.visitQuery(ctx, &p.report.Failures, p.table.QueryErasableFailures(ctx, p.request.SubjectID, consumer, shard))
		}); err != nil {
			return fmt.Errorf("failures of consumer %q: %w", consumer, err)
		}
	}
	return nil
}

func (p *pass) visitSchedules(ctx context.Context) error {
	for pointer, err := range p.table.QuerySchedulePointers(ctx, table.GetShard(p.request.Subject), "") {
		if err != nil {
			return fmt.Errorf("schedules: %w", err)
		}
		if pointer.Source != p.request.Source || pointer.Subject != p.request.Subject {
			continue
		}
		if p.shouldDelete {
			// After ErrChanged the count causes another pass, which finds the pointer again.
			if err := p.table.DiscardSchedule(ctx, pointer); err != nil && !errors.Is(err, table.ErrChanged) {
				return fmt.Errorf("schedules: %w", err)
			}
		}
		p.report.Schedules++
	}
	return nil
}

// visitQuery adds the number of items to count.
func (p *pass) visitQuery(ctx context.Context, count *int, items iter.Seq2[table.ErasableItem, error]) error {
	var keys, partKeys []table.Key
	flushKeys := func() error {
		if err := p.deleteKeys(ctx, partKeys); err != nil {
			return err
		}
		if err := p.deleteKeys(ctx, keys); err != nil {
			return err
		}
		p.mutex.Lock()
		defer p.mutex.Unlock()
		*count += len(keys)
		keys, partKeys = keys[:0], partKeys[:0]
		return nil
	}
	for item, err := range items {
		if err != nil {
			return err
		}
		if keys, partKeys = append(keys, item.Key), append(partKeys, item.PartKeys...); len(keys) == maxBufferedItems {
			if err := flushKeys(); err != nil {
				return err
			}
		}
	}
	return flushKeys()
}

func (p *pass) deleteKeys(ctx context.Context, keys []table.Key) error {
	if !p.shouldDelete || len(keys) == 0 {
		return nil
	}
	deletes := make([]*table.Request, len(keys))
	for i, key := range keys {
		deletes[i] = p.table.NewRequest(key)
	}
	p.table.WriteItems(ctx, p.clock, deletes)
	return table.GetFirstError(deletes)
}
