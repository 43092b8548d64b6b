// Package localdeploy runs a complete deployment on the emulator: the table, a destination, the production relay and
// sweeper, and any number of consumers. No event is delivered until Drain or Run is called.
package localdeploy

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"

	"github.com/dynabox/dynabox/internal/clock"
	"github.com/dynabox/dynabox/internal/destination"
	"github.com/dynabox/dynabox/internal/emulator"
	"github.com/dynabox/dynabox/internal/emulator/mapping"
	"github.com/dynabox/dynabox/internal/relay"
	"github.com/dynabox/dynabox/internal/table"
	"github.com/dynabox/dynabox/store"
)

// The access key ids that identify each component's requests.
const (
	WriterKey   = "writer"
	consumerKey = "consumer"
	relayKey    = "relay"
	sweeperKey  = "sweeper"
)

// Options configure a deployment. The zero value is ready to use.
type Options struct {
	Endpoint emulator.Options
	Table    emulator.Table
	// EditTable may change the request that creates the table, to add an index for example.
	EditTable func(*dynamodb.CreateTableInput)
	// Destination defaults to a classic bus. Its name is "events".
	Destination destination.Kind
	History     relay.History
	// PayloadBucket names an in-memory S3 bucket for large events. By default there is none.
	PayloadBucket string
	// Logger receives the logs of every function. The default discards them.
	Logger *slog.Logger
}

// Deployment is a set of resources and functions on one emulator endpoint. Closing the endpoint removes it.
type Deployment struct {
	*emulator.Endpoint
	Table emulator.Table
	// Destination is the ARN of the bus, queue or topic.
	Destination string
	// PayloadBucket is empty if there is none.
	PayloadBucket string
	// Stream is the relay's event source mapping. Tests can call its PollOnce method directly.
	Stream *mapping.Stream
	// ScheduleQueue is the mapping of the queue at ScheduleQueueURL to the relay. Run polls it, and Drain does not.
	ScheduleQueue    *mapping.Queue
	ScheduleQueueURL string

	kind    destination.Kind
	history relay.History
	log     *slog.Logger
	sweeper *relay.Relay
	// activityCount is incremented at the start and the end of each invocation.
	activityCount atomic.Int64
	// skippedTime is the sum of the delays that Drain has skipped. It is added to the clock of every component.
	skippedTime atomic.Int64
	// advancedTime is the sum of the durations passed to Advance.
	advancedTime atomic.Int64
	// expiryRecordIDs has the eventID of each stream record that ExpireItem caused.
	expiryRecordIDs sync.Map

	mu        sync.Mutex
	consumers []*Consumer
}

// StartDeployment starts an emulator endpoint and creates the deployment's resources on it.
func StartDeployment(ctx context.Context, options Options) (*Deployment, error) {
	d := &Deployment{
		Table: options.Table.WithDefaults(), kind: cmp.Or(options.Destination, destination.ClassicBus),
		history: options.History, log: cmp.Or(options.Logger, slog.New(slog.DiscardHandler)),
	}
	getBaseTime := options.Endpoint.Now
	if getBaseTime == nil {
		getBaseTime = time.Now
	}
	options.Endpoint.Now = func() time.Time { return getBaseTime().Add(d.getSkippedTime()) }
	var err error
	if d.PayloadBucket = options.PayloadBucket; d.PayloadBucket != "" {
		if options.Endpoint.FallbackHandler, err = NewS3Handler(d.PayloadBucket, options.Endpoint.Now, options.Endpoint.FallbackHandler); err != nil {
			return nil, err
		}
	}
	if d.Endpoint, err = emulator.StartEndpoint(options.Endpoint); err != nil {
		return nil, err
	}
	if err := d.createResources(ctx, options); err != nil {
		return nil, errors.Join(err, d.Close())
	}
	return d, nil
}

func (d *Deployment) createResources(ctx context.Context, options Options) error {
	schema, err := d.GetSchema().ResolveDefaults()
	if err != nil {
		return err
	}
	var edits []func(*dynamodb.CreateTableInput)
	if options.EditTable != nil {
		edits = append(edits, options.EditTable)
	}
	streamARN, err := d.CreateTable(ctx, d.Table, edits...)
	if err != nil {
		return err
	}
	if d.Destination, err = d.CreateDestination(ctx, d.kind, "events"); err != nil {
		return err
	}
	scheduleQueueARN, err := d.CreateDestination(ctx, destination.Queue, "schedules")
	if err != nil {
		return err
	}
	d.ScheduleQueueURL = d.FormatQueueURL(scheduleQueueARN)
	settings := relay.Settings{
		Schema: schema, Destination: d.Destination, History: d.history, ScheduleQueue: d.ScheduleQueueURL,
		Clock: &clock.Clock{Skew: d.getSkippedTime},
	}
	if d.sweeper, err = relay.Open(d.NewConfigWithAccessKey(sweeperKey), settings, d.log, nil); err != nil {
		return err
	}
	function, err := relay.Open(d.NewConfigWithAccessKey(relayKey), settings, d.log, nil)
	if err != nil {
		return err
	}
	d.ScheduleQueue = mapping.NewQueue(d.NewConfigWithAccessKey(relayKey), d.ScheduleQueueURL, d.trackInvocations(function), mapping.QueueOptions{Timeout: relay.Timeout})
	d.Stream, err = mapping.NewStream(d.NewConfigWithAccessKey(relayKey), streamARN, d.trackInvocations(function), mapping.StreamOptions{
		Filters:   []string{table.FormatStreamFilter(schema.PartitionKey), table.FormatScheduleStreamFilter(schema.PartitionKey)},
		BatchSize: relay.GetBatchSize(d.kind.GetSpec().Ordered), ReportBatchItemFailures: true,
		MaxRecordAge: relay.MaxRecordAge, Timeout: relay.Timeout, Now: options.Endpoint.Now,
	})
	return err
}

func (d *Deployment) trackInvocations(function mapping.Function) mapping.FunctionFunc {
	return func(ctx context.Context, payload []byte) ([]byte, error) {
		d.activityCount.Add(1)
		defer d.activityCount.Add(1)
		return function.Invoke(ctx, payload)
	}
}

// GetSchema returns the table's name and attribute names.
func (d *Deployment) GetSchema() table.Schema { return table.Schema(d.Table) }

// GetEnvironment returns the endpoint's variables, and those that name the table and the destination.
func (d *Deployment) GetEnvironment() []string {
	environment := append(d.Endpoint.GetEnvironment(),
		"DYNABOX_TABLE="+d.Table.Name,
		"DYNABOX_DESTINATION="+d.Destination,
		"DYNABOX_PARTITION_KEY="+d.Table.PartitionKey,
		"DYNABOX_SORT_KEY="+d.Table.SortKey,
		"DYNABOX_TTL_ATTRIBUTE="+d.Table.TTLAttribute,
	)
	switch {
	case d.history == relay.NoHistory:
		environment = append(environment, "DYNABOX_HISTORY=none")
	case d.history > 0:
		environment = append(environment, "DYNABOX_HISTORY="+time.Duration(d.history).String())
	}
	if d.PayloadBucket != "" {
		environment = append(environment, "DYNABOX_PAYLOAD_BUCKET="+d.PayloadBucket)
	}
	return environment
}

// NewStore returns a writer's store, whose events have the given source.
func (d *Deployment) NewStore(source string) (*store.Store, error) {
	return d.openStore(d.NewConfigWithAccessKey(WriterKey), d.newStoreConfig(source))
}

// openStore returns a store on the components' clock.
func (d *Deployment) openStore(awsConfig aws.Config, config store.Config) (*store.Store, error) {
	s, err := store.New(awsConfig, config)
	if err == nil {
		clock.Get(s).Skew = d.getSkippedTime
	}
	return s, err
}

func (d *Deployment) newStoreConfig(source string) store.Config {
	return store.Config{
		Table: d.Table.Name, PartitionKey: d.Table.PartitionKey, SortKey: d.Table.SortKey, TTLAttribute: d.Table.TTLAttribute,
		Source: source, Logger: d.log, PayloadBucket: d.PayloadBucket,
	}
}

// ObserveEvents calls observer serially with each event that the destination accepts, including duplicates. The
// observer must not call a broker.
func (d *Deployment) ObserveEvents(observer func(cloudEvent []byte)) (stop func()) {
	return d.ObservePublications(func(p emulator.Publication) {
		if p.Destination == d.Destination {
			observer([]byte(p.Body))
		}
	})
}
