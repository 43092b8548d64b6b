package health

import (
	"context"
	"slices"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatch"
	"github.com/aws/aws-sdk-go-v2/service/cloudwatch/types"

	"github.com/dynabox/dynabox/internal/manifest/metrics"
	"github.com/dynabox/dynabox/internal/manifest/stackoutput"
)

const (
	// metricDelay is the maximum delay of SQS metrics.
	metricDelay = 10 * time.Minute
	// failurePeriod exceeds the interval between the attempts of a function that writes no failure records.
	failurePeriod = 5 * time.Minute
)

// metric identifies a CloudWatch metric.
type metric struct {
	namespace, name string
	dimensions      []types.Dimension
}

func newQueueMetric(name, queueName string) metric {
	return metric{"AWS/SQS", name, []types.Dimension{{Name: new("QueueName"), Value: &queueName}}}
}

func newTableMetric(name metrics.Name, tableName string) metric {
	return metric{metrics.Namespace, string(name), []types.Dimension{{Name: new(metrics.TableDimension), Value: &tableName}}}
}

func newConsumerMetric(name metrics.Name, consumer stackoutput.Consumer) metric {
	m := newTableMetric(name, consumer.Table.Name)
	m.dimensions = append(m.dimensions, types.Dimension{Name: new(metrics.ConsumerDimension), Value: &consumer.Name})
	return m
}

// readDatapoints returns at most one datapoint for each period of the window that ends now.
func (c Checker) readDatapoints(ctx context.Context, m metric, statistic types.Statistic, window, period time.Duration) ([]types.Datapoint, error) {
	now := time.Now()
	out, err := cloudwatch.NewFromConfig(c.Config).GetMetricStatistics(ctx, &cloudwatch.GetMetricStatisticsInput{
		Namespace: &m.namespace, MetricName: &m.name, Dimensions: m.dimensions,
		StartTime: new(now.Add(-window)), EndTime: &now, Period: new(int32(period.Seconds())), Statistics: []types.Statistic{statistic},
	})
	if err != nil {
		return nil, err
	}
	return out.Datapoints, nil
}

// readLatestAge returns the latest maximum of m, whose values are in unit, as seconds. It is nil if window has no datapoint.
func (c Checker) readLatestAge(ctx context.Context, m metric, window, unit time.Duration) (ageSeconds *int, err error) {
	points, err := c.readDatapoints(ctx, m, types.StatisticMaximum, window, time.Minute)
	if len(points) == 0 {
		return nil, err
	}
	latest := slices.MaxFunc(points, func(a, b types.Datapoint) int { return aws.ToTime(a.Timestamp).Compare(aws.ToTime(b.Timestamp)) })
	return new(int(time.Duration(aws.ToFloat64(latest.Maximum)) * unit / time.Second)), nil
}

func (c Checker) getIteratorAge(ctx context.Context, functionName string) (ageSeconds *int, err error) {
	m := metric{"AWS/Lambda", "IteratorAge", []types.Dimension{{Name: new("FunctionName"), Value: &functionName}}}
	return c.readLatestAge(ctx, m, maxQueueAge, time.Millisecond)
}

// getOldestMessageAge uses CloudWatch, because SQS has no such attribute.
func (c Checker) getOldestMessageAge(ctx context.Context, queueName string) (ageSeconds *int, err error) {
	return c.readLatestAge(ctx, newQueueMetric("ApproximateAgeOfOldestMessage", queueName), metricDelay, time.Second)
}

// countActivePeriods counts the periods of the last maxQueueAge in which the sum of m is positive.
func (c Checker) countActivePeriods(ctx context.Context, m metric, period time.Duration) (int, error) {
	points, err := c.readDatapoints(ctx, m, types.StatisticSum, maxQueueAge, period)
	return len(slices.DeleteFunc(points, func(p types.Datapoint) bool { return aws.ToFloat64(p.Sum) == 0 })), err
}

// hasNoReceives does not use the in-flight count, which includes messages that wait for a retry.
func (c Checker) hasNoReceives(ctx context.Context, queueName string) (bool, error) {
	periodCount, err := c.countActivePeriods(ctx, newQueueMetric("NumberOfMessagesReceived", queueName), time.Minute)
	return periodCount == 0, err
}

// hasPersistentFailures reports whether a message failed in every failurePeriod of the last maxQueueAge.
func (c Checker) hasPersistentFailures(ctx context.Context, consumer stackoutput.Consumer) (bool, error) {
	periodCount, err := c.countActivePeriods(ctx, newConsumerMetric(metrics.Failed, consumer), failurePeriod)
	return periodCount >= int(maxQueueAge/failurePeriod), err
}
