package admin

import (
	"context"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/dynabox/dynabox/internal/admin/display"
	"github.com/dynabox/dynabox/internal/table"
	"github.com/dynabox/dynabox/internal/transport"
)

// maxRedrivePasses limits the passes of a redrive. During each, the function can dead-letter an item's newer changes.
const maxRedrivePasses = 10

// planCaptureRedrive is PlanRedrive for a consumer that captures tables.
func (d *Deployment) planCaptureRedrive(ctx context.Context, options RedriveOptions, onProgress ProgressFunc) (*RedrivePlan, error) {
	if options.AcceptOld || options.Queue+options.DeadLetterQueue != "" {
		return nil, UsageError(fmt.Sprintf("consumer %s captures tables, so --accept-old, --queue and --dead-letter-queue do not apply", options.Consumer))
	}
	c, err := d.openConsumer(ctx, options.Consumer)
	if err != nil {
		return nil, err
	}
	plan := &RedrivePlan{options: options, function: d.newCaptureFunction(c.output.Function)}
	if plan.selection, err = d.selectStoredDeadLetters(ctx, c, options.newQuery(onProgress)); err != nil {
		return nil, err
	}
	plan.MessageCount, plan.Notices = plan.selection.recordCount, plan.selection.notices
	plan.Action = fmt.Sprintf("send %s to function %s.", display.FormatCount(plan.MessageCount, "dead letter"), c.output.Function)
	return plan, nil
}

// invokeWithDeadLetters sends each item's dead letters in order, up to the first that fails. The function deletes those
// that it applies.
func (p *RedrivePlan) invokeWithDeadLetters(ctx context.Context, onProgress ProgressFunc) (RedriveResult, error) {
	var appliedCount atomic.Int64
	var failedItems sync.Map // by group
	var lastFailure atomic.Pointer[error]
	visit := func(ctx context.Context, stored *table.StoredFailure) error {
		if _, hasFailed := failedItems.Load(stored.Group); hasFailed {
			return nil
		}
		failure, err := p.invokeWithDeadLetter(ctx, stored)
		if failure != nil {
			failedItems.Store(stored.Group, true)
			lastFailure.Store(new(fmt.Errorf("dead letter %s, and any later one of its item, remains: %w", stored.EventID, failure)))
		} else if err == nil {
			appliedCount.Add(1)
			onProgress.addCount(1)
		}
		return err
	}
	result := RedriveResult{Found: p.MessageCount}
	for pass, selection := 1, p.selection; ; pass++ {
		previousCount := result.Returned
		err := selection.visitDeadLetters(ctx, visit)
		if result.Returned = int(appliedCount.Load()); err == nil && len(p.options.IDs) == 0 {
			selection, err = selection.selectDeadLetters(ctx, deadLetterQuery{errorGroup: p.options.ErrorGroup})
		}
		switch {
		case err != nil:
			return result, err
		case len(p.options.IDs) == 0 && selection.recordCount > 0 && result.Returned > previousCount && pass < maxRedrivePasses:
			continue
		case lastFailure.Load() != nil:
			return result, *lastFailure.Load()
		case len(p.options.IDs) == 0:
			result.Remaining = selection.recordCount
		}
		return result, nil
	}
}

// invokeWithDeadLetter returns failure if the dead letter remains, and err if the redrive must stop.
func (p *RedrivePlan) invokeWithDeadLetter(ctx context.Context, stored *table.StoredFailure) (failure, err error) {
	record, failure := transport.NewRedriveRecord(stored.Body)
	if failure != nil {
		return failure, nil
	}
	failed, err := p.function.sendRecords(ctx, []jsontext.Value{record})
	if errors.As(err, new(functionError)) {
		return err, nil
	}
	if len(failed) > 0 {
		return errors.New("the function did not apply it; inbox failures shows why"), nil
	}
	return nil, err
}
