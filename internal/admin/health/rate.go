package health

import (
	"context"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatch/types"

	"github.com/dynabox/dynabox/internal/admin/queue"
	"github.com/dynabox/dynabox/internal/manifest/metrics"
	"github.com/dynabox/dynabox/internal/manifest/stackoutput"
	"github.com/dynabox/dynabox/internal/table"
)

const (
	// rateWindow is the period that a rate is the mean of.
	rateWindow = 5 * time.Minute
	// RateMinutes is the length of a rate's series.
	RateMinutes = 30
	// commitSampleSize is the number of published events that estimate the commit rate.
	commitSampleSize = 100
	// maxWriterClockLead allows for a writer whose clock is fast.
	maxWriterClockLead = time.Minute
)

// Rate is the throughput of a stage.
type Rate struct {
	PerMinute float64              // the mean over rateWindow
	Series    [RateMinutes]float64 // the count of each minute, the oldest first
	Error     string               // why the rate is unknown
}

func (r *Rate) addDatapoints(points []types.Datapoint) {
	now := time.Now()
	for _, point := range points {
		age, count := max(now.Sub(aws.ToTime(point.Timestamp)), 0), aws.ToFloat64(point.Sum)
		if index := RateMinutes - 1 - int(age/time.Minute); index >= 0 {
			r.Series[index] += count
		}
		if age < rateWindow { // the current minute is incomplete
			r.PerMinute += count / (rateWindow - time.Minute + now.Sub(now.Truncate(time.Minute))).Minutes()
		}
	}
}

// readRate returns the rate of the sum of summands.
func (c Checker) readRate(ctx context.Context, summands ...metric) (rate Rate) {
	for _, m := range summands {
		points, err := c.readDatapoints(ctx, m, types.StatisticSum, RateMinutes*time.Minute, time.Minute)
		if rate.addDatapoints(points); err != nil {
			rate.Error = c.DescribeError(err)
		}
	}
	return rate
}

// ReadPublishRate returns the rate at which the destination accepts a table's events from the relay and the sweeper.
func (c Checker) ReadPublishRate(ctx context.Context, tableName string) Rate {
	return c.readRate(ctx, newTableMetric(metrics.Published, tableName), newTableMetric(metrics.Swept, tableName))
}

// ReadConsumerRate returns the rate at which a consumer acknowledges messages, or applies captured changes.
func (c Checker) ReadConsumerRate(ctx context.Context, consumer stackoutput.Consumer) Rate {
	if len(consumer.CapturedTables) > 0 {
		return c.readRate(ctx, newConsumerMetric(metrics.Applied, consumer))
	}
	return c.readRate(ctx, newQueueMetric("NumberOfMessagesDeleted", queue.New(c.Config, consumer.Queue).GetName()))
}

// ReadCommitSample returns the latest published events, the newest first.
func ReadCommitSample(ctx context.Context, t *table.Table) ([]table.StoredEvent, error) {
	page, err := t.ListPublishedBefore(ctx, time.Now().Add(maxWriterClockLead), commitSampleSize)
	return page.Values, err
}

// EstimateCommitRate returns the events that writers commit per minute, since they report no metric. It is a lower
// bound if pending.AtLeast is set.
func EstimateCommitRate(sample []table.StoredEvent, pending EventCount) float64 {
	window, recentCount := rateWindow, 0
	for _, event := range sample {
		if time.Since(event.Time) < rateWindow {
			recentCount++
		}
	}
	if recentCount == commitSampleSize {
		window = max(time.Since(sample[recentCount-1].Time), time.Millisecond)
	}
	return float64(recentCount)/window.Minutes() + float64(pending.recentCount)/rateWindow.Minutes()
}
