package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/dynabox/dynabox/internal/admin/display"
	"github.com/dynabox/dynabox/internal/admin/health"
	"github.com/dynabox/dynabox/internal/relay"
	"github.com/dynabox/dynabox/internal/table"
)

// SweepOptions configures a sweep.
type SweepOptions struct {
	MinAge time.Duration // younger events are not published
	Follow bool          // the caller will use ApplyContinuously
}

// SweepResult is the outcome of one sweep. At is zero if the sweep did not start.
type SweepResult struct {
	At time.Time `json:"at,omitzero"`
	table.Counts
	Fired int    `json:"fired,omitzero"` // schedules
	Error string `json:"error,omitempty"`
}

// SweepPlan publishes pending events and fires due schedules from this process.
type SweepPlan struct {
	Summary
	Pending health.EventCount

	deployment *Deployment
	settings   relay.Settings
	minAge     time.Duration
}

// PlanSweep resolves the destination and counts the pending events.
func (d *Deployment) PlanSweep(ctx context.Context, options SweepOptions) (*SweepPlan, error) {
	outbox, err := d.openOutbox(ctx)
	if err != nil {
		return nil, err
	}
	plan := &SweepPlan{deployment: d, minAge: options.MinAge}
	if plan.settings, err = outbox.resolveRelaySettings(ctx); err != nil {
		return nil, err
	}
	if plan.Pending, err = health.CountEvents(ctx, outbox.Table, table.StatePending); err != nil {
		return nil, err
	}
	selection, history := "pending events", "no history"
	if options.MinAge > 0 {
		selection += " older than " + options.MinAge.String()
	}
	if options.Follow {
		selection += ", until stopped,"
	}
	if outbox.history != relay.NoHistory {
		history = "history for " + display.FormatDuration(time.Duration(outbox.history))
	}
	if outbox.output.History == "" {
		history += " (set DYNABOX_HISTORY if the relay's differs)"
	}
	plan.Action = fmt.Sprintf("publish %s from table %s to %s, and keep %s. Pending now: %s. It also fires the schedules that are due.",
		selection, outbox.Name, plan.settings.Destination, history, plan.Pending)
	due, err := health.CountDueSchedules(ctx, outbox.Table, time.Now())
	if due != nil {
		plan.Action += fmt.Sprintf(" Due now: %s.", due)
	}
	return plan, err
}

// Apply runs one sweep. The result is valid even with an error.
func (p *SweepPlan) Apply(ctx context.Context, onProgress ProgressFunc) (SweepResult, error) {
	publisher, err := relay.Open(p.deployment.config, p.settings, nil, nil)
	if err != nil {
		return SweepResult{}, err
	}
	defer publisher.Close()
	reportedCount := 0
	sweep, err := publisher.SweepPending(ctx, relay.SweepOptions{MinAge: p.minAge, Progress: func(totals table.Counts) {
		count := totals.Published + totals.Failed + totals.Unreadable + totals.Waiting
		onProgress.addCount(count - reportedCount)
		reportedCount = count
	}})
	return SweepResult{sweep.At, sweep.Counts, sweep.Schedules.Fired, sweep.Error}, cmp.Or(ctx.Err(), err)
}

// ApplyContinuously sweeps every interval until ctx ends, and calls onChange for each sweep that fired, published or parked an
// event, or whose error or waiting count changed. It retries every error except a change of the table's destination.
func (p *SweepPlan) ApplyContinuously(ctx context.Context, interval time.Duration, onChange func(SweepResult)) error {
	publisher, err := relay.Open(p.deployment.config, p.settings, nil, nil)
	if err != nil {
		return err
	}
	defer publisher.Close()
	var previous SweepResult
	return RepeatUntilCanceled(ctx, interval, func() error {
		// The timeout makes a long sweep save its checkpoint, which the health check also reads as a heartbeat.
		sweepCtx, cancel := context.WithTimeout(ctx, relay.SweeperTimeout)
		defer cancel()
		sweep, err := publisher.SweepPending(sweepCtx, relay.SweepOptions{MinAge: p.minAge})
		if errors.As(err, new(*table.DestinationError)) {
			return err
		}
		result := SweepResult{At: time.Now(), Counts: sweep.Counts, Fired: sweep.Schedules.Fired}
		if err != nil && ctx.Err() == nil {
			result.Error = p.deployment.DescribeError(err)
		}
		if result.Published+result.Parked+result.Fired > 0 || result.Error != previous.Error || result.Waiting != previous.Waiting {
			onChange(result)
		}
		previous = result
		return nil
	})
}
