package admin

import (
	"context"
	"fmt"
	"slices"

	"github.com/dynabox/dynabox/internal/admin/display"
	"github.com/dynabox/dynabox/internal/clock"
	"github.com/dynabox/dynabox/internal/erasure"
	"github.com/dynabox/dynabox/internal/payload"
	"github.com/dynabox/dynabox/internal/table"
)

// EraseOptions selects the subject to erase.
type EraseOptions struct {
	Subject string
	Source  string // inferred if empty
	Reason  string // optional
	// OnKeyedCounts is that of [erasure.Request].
	OnKeyedCounts func(erasure.Counts)
}

// ErasePlan deletes a subject's data from one table.
type ErasePlan struct {
	Summary `json:"-"`
	Table   string `json:"table"`
	Source  string `json:"source"`
	Subject string `json:"subject"`
	// Counts are the items that were found, and after Apply those that were deleted.
	Counts erasure.Counts `json:"items"`

	eraser *erasure.Eraser
}

// PlanErase counts the subject's items. It returns [erasure.ErrBlocked] while one of its events is pending or parked.
func (d *Deployment) PlanErase(ctx context.Context, options EraseOptions, onProgress ProgressFunc) (*ErasePlan, error) {
	if options.Reason != "" {
		if err := validateReason(options.Reason); err != nil {
			return nil, err
		}
	}
	outbox, err := d.openOutbox(ctx)
	if err == nil && options.Source == "" {
		options.Source, err = d.inferSubjectSource(ctx, outbox.Table, options.Subject, onProgress)
	}
	if err != nil {
		return nil, err
	}
	plan := &ErasePlan{Table: outbox.Name, Source: options.Source, Subject: options.Subject}
	request := erasure.Request{
		SubjectID: table.SubjectID{Source: options.Source, Subject: options.Subject}, By: d.identifyOperator(ctx), Reason: options.Reason,
		OnKeyedCounts: options.OnKeyedCounts,
	}
	for _, output := range d.outputs.Consumers {
		if len(output.CapturedTables) > 0 {
			plan.Notices = append(plan.Notices, fmt.Sprintf("The dead letters of consumer %s contain item images, and are not erased. List them with: %s",
				output.Name, d.FormatCommand("inbox", "failures", output.Name)))
		}
		if output.Table.Name == outbox.Name {
			request.ExtraConsumers = append(request.ExtraConsumers, output.Name)
		} else if slices.Contains(newConsumer(output, nil).listSources(), options.Source) {
			other := d.Options
			other.Table = output.Table.Name
			plan.Notices = append(plan.Notices, fmt.Sprintf("Consumer %s keeps its held events and dead letters in another table. Erase them with: %s",
				output.Name, other.FormatCommand("erase", "--subject", options.Subject, "--source", options.Source)))
		}
	}
	if plan.eraser, err = erasure.NewEraser(outbox.Table, new(clock.Clock), payload.NewClient(d.config), request); err != nil {
		return nil, err
	}
	report, err := plan.eraser.Plan(ctx)
	if err != nil {
		return nil, err
	}
	if plan.Counts = report.Counts; !report.Record.StartedAt.IsZero() {
		plan.Notices = append(plan.Notices, fmt.Sprintf("An erasure of this subject was started at %s by %s.", display.FormatTime(report.Record.StartedAt), report.Record.By))
	} else if plan.Counts == (erasure.Counts{}) {
		plan.Notices = append(plan.Notices, "The table has no data of this subject, so check the spelling.")
	}
	plan.Action = fmt.Sprintf("erase subject %s of %s from table %s: %s. No backup is saved, and the subject never accepts another ordered event.",
		plan.Subject, plan.Source, plan.Table, plan.DescribeCounts())
	return plan, nil
}

// inferSubjectSource returns the only known source that has an event or a counter of subject.
func (d *Deployment) inferSubjectSource(ctx context.Context, outbox *table.Table, subject string, onProgress ProgressFunc) (string, error) {
	found, err := findSubject(ctx, outbox, SearchOptions{Subject: subject}, onProgress)
	if err != nil {
		return "", err
	}
	sources := listEventSources(found)
	for _, source := range d.listCandidateSources(nil) {
		if (table.SubjectID{Source: source, Subject: subject}).Validate() != nil {
			continue // it has no counter
		}
		counter, err := outbox.GetCounter(ctx, source, subject)
		if err != nil {
			return "", err
		}
		if counter != (table.Counter{}) {
			sources = append(sources, source)
		}
	}
	return getSingleSource(sources)
}

// Apply updates Counts even if it fails. Another call continues the erasure.
func (p *ErasePlan) Apply(ctx context.Context) error {
	report, err := p.eraser.Apply(ctx)
	p.Counts = report.Counts
	return err
}

// DescribeCounts returns Counts as a list in English.
func (p *ErasePlan) DescribeCounts() string {
	c := p.Counts
	counts := []string{
		display.FormatCount(c.Retained, "retained event"), display.FormatCount(c.Snapshots, "snapshot"), display.FormatCount(c.History, "history item"),
		display.FormatCount(c.Schedules, "schedule"), display.FormatCount(c.Held, "held event"), display.FormatCount(c.Failures, "failure record"),
	}
	if c.Payloads > 0 {
		counts = append(counts, display.FormatCount(c.Payloads, "S3 object"))
	}
	return display.FormatList(counts)
}
