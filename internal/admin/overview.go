package admin

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/dynabox/dynabox/internal/admin/health"
	"github.com/dynabox/dynabox/internal/destination"
	"github.com/dynabox/dynabox/internal/manifest/stackoutput"
	"github.com/dynabox/dynabox/internal/table"
)

const latestEventCount = 6

// Overview is a health report with the throughput of each stage.
type Overview struct {
	health.Report
	OutboxStages   []OutboxStage
	ConsumerStages []ConsumerStage
	LatestEvents   []Event // published, the newest first
}

// OutboxStage is the path from a table's writers to its destination.
type OutboxStage struct {
	health.OutboxReport
	// Sources, LastCommit, CommitsPerMinute and PublishDelay, a median, describe the latest events in the history.
	Sources          []string
	LastCommit       time.Time
	CommitsPerMinute float64
	PublishDelay     time.Duration

	DestinationKind, DestinationName string
	PublishRate                      health.Rate
	Problem                          *health.Problem // the most urgent, if it has any
}

// ConsumerStage is a consumer with its queue.
type ConsumerStage struct {
	health.ConsumerReport
	Kinds   []string
	Rate    health.Rate
	Problem *health.Problem // the most urgent, if it has any
}

// ReadOverview makes a bounded number of reads.
func (d *Deployment) ReadOverview(ctx context.Context) (overview Overview, err error) {
	checker, err := d.NewHealthChecker(ctx)
	if err != nil {
		return overview, err
	}
	outboxes, consumers := make([]OutboxStage, len(checker.Outboxes)), make([]ConsumerStage, len(checker.Consumers))
	samples := make([][]table.StoredEvent, len(outboxes))
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() (err error) {
		overview.Report, err = checker.CheckHealth(ctx)
		return err
	})
	for index, output := range checker.Outboxes {
		group.Go(func() (err error) {
			outboxes[index].PublishRate = checker.ReadPublishRate(ctx, output.Table.Name)
			samples[index], err = health.ReadCommitSample(ctx, checker.Tables[output.Table.Name])
			return err
		})
	}
	for index, output := range checker.Consumers {
		group.Go(func() error {
			consumers[index].Rate = checker.ReadConsumerRate(ctx, output)
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return overview, err
	}
	for index, output := range checker.Outboxes {
		stage := &outboxes[index]
		stage.OutboxReport, stage.Problem = overview.Outboxes[index], overview.findProblem(output.Table.Name, "")
		stage.describeSample(samples[index])
		stage.describeDestination(cmp.Or(stage.Destination, output.Destination))
	}
	for index, output := range checker.Consumers {
		stage := &consumers[index]
		stage.ConsumerReport, stage.Problem = overview.Consumers[index], overview.findProblem(output.Table.Name, output.Name)
		if stage.Kinds = sortUnique(mapSlice(output.Sources, func(s stackoutput.Source) string { return string(s.Kind) })); len(output.CapturedTables) > 0 {
			stage.Kinds = []string{"capture"}
		}
	}
	latest := slices.Concat(samples...)
	slices.SortFunc(latest, func(a, b table.StoredEvent) int { return strings.Compare(b.ID, a.ID) })
	overview.OutboxStages, overview.ConsumerStages = outboxes, consumers
	overview.LatestEvents = mapSlice(latest[:min(len(latest), latestEventCount)], convertMetadata)
	return overview, nil
}

func (o *Overview) findProblem(tableName, consumerName string) *health.Problem {
	if index := slices.IndexFunc(o.Problems, func(p health.Problem) bool { return p.Table == tableName && p.Consumer == consumerName }); index >= 0 {
		return &o.Problems[index]
	}
	return nil
}

func (s *OutboxStage) describeSample(sample []table.StoredEvent) {
	s.Sources, s.CommitsPerMinute = sortUnique(listEventSources(sample)), health.EstimateCommitRate(sample, s.Pending)
	if len(sample) > 0 {
		delays := slices.Sorted(slices.Values(mapSlice(sample, func(e table.StoredEvent) time.Duration { return e.Since.Sub(cmp.Or(e.Time, e.Since)) })))
		s.LastCommit, s.PublishDelay = sample[0].Time, max(delays[len(delays)/2], 0)
	}
}

func (s *OutboxStage) describeDestination(text string) {
	if address, err := destination.ParseAddress(text); err == nil {
		s.DestinationKind, s.DestinationName = string(address.Spec.Kind), address.Name
	}
}
