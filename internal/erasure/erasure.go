// Package erasure deletes a subject's data from the items that dynabox keeps in a table. docs/erasure.md describes it.
package erasure

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/dynabox/dynabox/events"
	"github.com/dynabox/dynabox/internal/awsclient"
	"github.com/dynabox/dynabox/internal/clock"
	"github.com/dynabox/dynabox/internal/payload"
	"github.com/dynabox/dynabox/internal/table"
	"github.com/dynabox/dynabox/internal/transaction"
)

// maxAttempts bounds both the attempts to mark the counter and the deletion passes.
const maxAttempts = 5

// ErrBlocked means that the erasure can succeed later, when the subject's events are published and its writers have stopped.
var ErrBlocked = errors.New("the erasure is blocked")

// Request describes one erasure.
type Request struct {
	table.SubjectID
	By, Reason string // stored in the record
	// ExtraConsumers are searched in addition to those that are registered in the table.
	ExtraConsumers []string
	// OnKeyedCounts receives the counts of [Eraser.Plan] before it searches for History, Schedules and Failures. It may be nil.
	OnKeyedCounts func(Counts)
}

// Counts has the number of a subject's items of each kind.
type Counts struct {
	Schedules int `json:"schedules"` // pointers, including those of cancelled schedules
	History   int `json:"history"`
	Retained  int `json:"retained"`
	Snapshots int `json:"snapshots"`
	Held      int `json:"held"`
	Failures  int `json:"failures"`          // dead letters and retry records
	Payloads  int `json:"payloads,omitzero"` // S3 objects
}

// Report is what an erasure would delete, or has deleted.
type Report struct {
	Counts
	Record table.Erasure // zero if no erasure has started
}

// Eraser erases one subject.
type Eraser struct {
	request  Request
	table    *table.Table
	clock    *clock.Clock
	payloads *payload.Client
}

// NewEraser validates request. It makes no call.
func NewEraser(t *table.Table, c *clock.Clock, payloads *payload.Client, request Request) (*Eraser, error) {
	if request.Source == "" || request.Subject == "" {
		return nil, fmt.Errorf("an erasure needs a source and a subject; the source is %q and the subject is %q", request.Source, request.Subject)
	}
	if err := transaction.ValidateAttributes(events.Envelope{Source: request.Source, Subject: request.Subject}); err != nil {
		return nil, err
	}
	if err := request.Validate(); err != nil {
		return nil, fmt.Errorf("subject %q is too long: %w", request.Subject, err)
	}
	return &Eraser{request, t, c, payloads}, nil
}

// Plan counts what [Eraser.Apply] would delete, and writes nothing. It returns [ErrBlocked] if Apply would.
func (e *Eraser) Plan(ctx context.Context) (report Report, err error) {
	if report.Record, err = e.table.GetErasure(ctx, e.request.SubjectID); err != nil {
		return report, fmt.Errorf("read the erasure record: %w", err)
	}
	p := &pass{Eraser: e, report: &report}
	if err = runSteps(ctx, p.checkBlockers, p.visitRetained, p.visitHeld, p.countObjects); err != nil {
		return report, err
	}
	if e.request.OnKeyedCounts != nil {
		e.request.OnKeyedCounts(report.Counts)
	}
	err = runSteps(ctx, p.visitHistory, p.visitSchedules, p.visitFailures)
	return report, err
}

// Apply closes the subject to ordered events, and deletes its items until a pass finds none, and then deletes its objects.
// It does not depend on an earlier Plan.
// After any error, including [ErrBlocked], another call continues, and the report has the progress so far.
func (e *Eraser) Apply(ctx context.Context) (report Report, err error) {
	if report.Record, err = e.startErasure(ctx); err != nil {
		return report, err
	}
	for attempt := 0; attempt < maxAttempts; {
		objects, err := e.fenceObjects(ctx)
		if err != nil {
			return report, err
		}
		previousCounts := report.Counts
		if err := e.deleteItems(ctx, &report); err != nil {
			return report, err
		}
		if report.Counts != previousCounts {
			attempt++
			continue
		}
		if err := e.payloads.DeleteVersions(ctx, objects...); err != nil {
			return report, fmt.Errorf("payloads: %w", err)
		}
		if report.Payloads += len(objects); len(objects) >= maxBufferedObjects {
			continue
		}
		completed := report.Record
		completed.CompletedAt = e.clock.Now()
		if err := e.table.PutErasure(ctx, e.request.SubjectID, completed); err != nil {
			return report, fmt.Errorf("complete the erasure record: %w", err)
		}
		report.Record = completed
		return report, nil
	}
	return report, fmt.Errorf("%w: each of %d passes found new items; stop the subject's writers, and let its consumers drain their queues", ErrBlocked, maxAttempts)
}

// startErasure returns the record of an earlier erasure, or stores one.
func (e *Eraser) startErasure(ctx context.Context) (record table.Erasure, err error) {
	id := e.request.SubjectID
	err = awsclient.RetryConflicts(ctx, e.clock, func(attempt int) (retry bool, err error) {
		// The counter is read first, so an ordered event that commits after the check fails StartErasure's condition.
		counter, err := e.table.GetCounter(ctx, id.Source, id.Subject)
		if err != nil {
			return false, fmt.Errorf("read the counter: %w", err)
		}
		if err := e.checkBlockers(ctx); err != nil {
			return false, err
		}
		if counter.IsErased {
			record, err = e.table.GetErasure(ctx, id)
			return false, err
		}
		record = table.Erasure{LastSequence: counter.Sequence, By: e.request.By, Reason: e.request.Reason, StartedAt: e.clock.Now()}
		if err = e.table.StartErasure(ctx, id, counter.Position, record); errors.Is(err, table.ErrChanged) {
			return attempt < maxAttempts, fmt.Errorf("%w: another transaction is writing the subject's counter", ErrBlocked)
		}
		return false, err
	})
	if err != nil {
		return table.Erasure{}, err
	}
	return record, nil
}

// checkBlockers returns [ErrBlocked] if the relay still has to publish an event of the subject.
func (e *Eraser) checkBlockers(ctx context.Context) error {
	// A recovery copies history items to pending items, so it is checked before them.
	state, err := e.table.GetBusState(ctx)
	if err != nil {
		return fmt.Errorf("read the bus state: %w", err)
	}
	if state.Recovery != nil {
		return fmt.Errorf("%w: the sweeper is republishing the history after the deletion of the bus", ErrBlocked)
	}
	// An unordered event can be in any shard.
	return table.ForEachShard(ctx, func(ctx context.Context, shard int) error {
		event, isFound, err := e.table.FindUnpublishedEvent(ctx, e.request.SubjectID, shard)
		if err != nil {
			return fmt.Errorf("read the pending and parked events: %w", err)
		}
		if isFound {
			return fmt.Errorf("%w: event %q is %s", ErrBlocked, event.ID, event.State)
		}
		return nil
	})
}

func (e *Eraser) listConsumers(ctx context.Context) ([]string, error) {
	registered, err := e.table.ListConsumers(ctx)
	if err != nil {
		return nil, fmt.Errorf("list the consumers: %w", err)
	}
	return slices.Compact(slices.Sorted(slices.Values(append(registered, e.request.ExtraConsumers...)))), nil
}
