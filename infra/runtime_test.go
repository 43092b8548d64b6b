package infra_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/caarlos0/env/v11"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dynabox/dynabox/internal/clock"
	"github.com/dynabox/dynabox/internal/emulator"
	"github.com/dynabox/dynabox/internal/emulator/emulatortest"
	"github.com/dynabox/dynabox/internal/emulator/mapping"
	"github.com/dynabox/dynabox/internal/manifest/metrics"
	"github.com/dynabox/dynabox/internal/relay"
	"github.com/dynabox/dynabox/store"
)

// fixture runs the production code with only the configuration in the templates, and records each function's API calls.
type fixture struct {
	*emulator.Endpoint
	t            *testing.T
	startTime    time.Time
	queues       []string
	mappings     []mapping.Mapping
	sweeper      relay.Sweeper
	streamLag    time.Duration // the simulated delay of the stream mapping
	metrics      bytes.Buffer  // the output of the relay and the sweeper
	redeliveries []func()      // each redelivers one batch to its consumer

	mu        sync.Mutex
	functions map[string]*resource       // by access key id
	calls     map[string][]emulator.Call // by access key id
}

func newFixture(t *testing.T) *fixture { return newFixtureWithOptions(t, emulator.Options{}) }

// newFixtureWithOptions stops the emulator's clock, so that no visibility timeout or record age elapses on a slow machine.
func newFixtureWithOptions(t *testing.T, options emulator.Options) *fixture {
	f := &fixture{t: t, startTime: time.Now(), functions: map[string]*resource{}, calls: map[string][]emulator.Call{}}
	options.Now = func() time.Time { return f.startTime }
	f.Endpoint = emulatortest.StartEndpoint(t, options)
	f.ObserveCalls(func(call emulator.Call) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.calls[call.AccessKeyID] = append(f.calls[call.AccessKeyID], call)
	})
	return f
}

// loadSettings returns a config whose access key id identifies fn, and the settings parsed from fn's environment.
func loadSettings[Settings any](f *fixture, fn *resource) (aws.Config, Settings) {
	variables := map[string]string{}
	for name, value := range fn.getProperty("Environment.Variables").listMembers() {
		variables[name] = value.toString()
	}
	settings, err := env.ParseAsWithOptions[Settings](env.Options{Environment: variables})
	require.NoError(f.t, err)
	config, id := f.NewConfig(), fn.template.name+fn.id
	config.Credentials, f.functions[id] = credentials.NewStaticCredentialsProvider(id, "local", ""), fn
	return config, settings
}

func (f *fixture) openStore(fn *resource) *store.Store {
	config, settings := loadSettings[store.Config](f, fn)
	settings.Logger = slog.New(slog.DiscardHandler)
	s, err := store.New(config, settings)
	require.NoError(f.t, err)
	return s
}

func (f *fixture) openRelay(fn *resource, skew time.Duration) *relay.Relay {
	config, settings := loadSettings[relay.Settings](f, fn)
	settings.Clock = clock.NewSkewed(skew)
	r, err := relay.Open(config, settings, nil, &f.metrics)
	require.NoError(f.t, err)
	return r
}

func (f *fixture) startOutbox(tpl *template) {
	fn := tpl.getResource(f.t, "Outbox/Relay/Function")
	handler := f.openRelay(fn, 0)
	f.readStream(fn, handler)
	for _, m := range fn.listMappings()[1:] { // the schedule queue's
		f.pollQueue(f.FormatQueueURL(m.getProperty("EventSourceArn").toString()), handler, m)
	}
	fn = tpl.getResource(f.t, "Outbox/Sweeper/Function")
	require.Equal(f.t, fn.getARN(), tpl.getResource(f.t, "Outbox/Schedule").getProperty("Targets.0.Arn").toString())
	f.sweeper = relay.Sweeper{Relay: f.openRelay(fn, 2*relay.SweepAge)}
}

func reportsFailures(m *resource) bool {
	return m.getProperty("FunctionResponseTypes.0").toString() == "ReportBatchItemFailures"
}

func (f *fixture) readStream(fn *resource, handler mapping.Function) {
	m := fn.listMappings()[0]
	require.Equal(f.t, "TRIM_HORIZON", m.getProperty("StartingPosition").toString())
	stream, err := mapping.NewStream(f.NewConfig(), m.getProperty("EventSourceArn").toString(), handler, mapping.StreamOptions{
		Filters:                 m.getProperty("FilterCriteria.Filters.#.Pattern").toStrings(),
		BatchSize:               m.getProperty("BatchSize").toInt(),
		MaxRecordAge:            time.Duration(m.getProperty("MaximumRecordAgeInSeconds").toInt()) * time.Second,
		ReportBatchItemFailures: reportsFailures(m),
		Now:                     func() time.Time { return f.startTime.Add(f.streamLag) },
	})
	require.NoError(f.t, err)
	f.mappings = append(f.mappings, stream)
}

func (f *fixture) startConsumer(fn *resource, consumer store.Consumer) {
	m, handler := fn.listMappings()[0], f.openStore(fn).Handler(consumer)
	f.pollQueue(f.FormatQueueURL(m.getProperty("EventSourceArn").toString()), mapping.FunctionFunc(func(ctx context.Context, payload []byte) ([]byte, error) {
		f.redeliveries = append(f.redeliveries, func() {
			reply, err := handler.Invoke(f.t.Context(), payload)
			require.NoError(f.t, err)
			assert.Empty(f.t, parseJSON(string(reply)).getPath("batchItemFailures").listItems(), fn.path)
		})
		return handler.Invoke(ctx, payload)
	}), m)
}

// pollQueue uses the settings of mapping m, or the defaults if m is nil.
func (f *fixture) pollQueue(url string, handler mapping.Function, m *resource) {
	var options mapping.QueueOptions
	if m != nil {
		options = mapping.QueueOptions{BatchSize: m.getProperty("BatchSize").toInt(), ReportBatchItemFailures: reportsFailures(m)}
	}
	f.mappings = append(f.mappings, mapping.NewQueue(f.NewConfig(), url, handler, options))
}

func forEachRecord(path string, handle func(jsonNode) error) mapping.Function {
	return mapping.FunctionFunc(func(_ context.Context, payload []byte) ([]byte, error) {
		for _, record := range parseJSON(string(payload)).getPath("Records.#." + path).listItems() {
			if err := handle(record); err != nil {
				return nil, err
			}
		}
		return nil, nil
	})
}

// runUntilIdle polls the mappings until none makes progress. A failed message stays invisible.
func (f *fixture) runUntilIdle() {
	for hasProgress := true; hasProgress; {
		hasProgress = false
		for _, m := range f.mappings {
			finished, err := m.PollOnce(f.t.Context())
			require.NoError(f.t, err)
			hasProgress = hasProgress || finished > 0
		}
	}
}

// retryMessages expires every visibility timeout and runs the mappings.
func (f *fixture) retryMessages() {
	for _, url := range f.queues {
		_, err := f.ExpireVisibilityTimeouts(url)
		require.NoError(f.t, err)
	}
	f.runUntilIdle()
}

// expireStreamRecords runs the mappings with the stream's records past the maximum record age.
func (f *fixture) expireStreamRecords() {
	f.streamLag = relay.SweepAge
	f.runUntilIdle()
	f.streamLag = 0
}

func (f *fixture) runSweeper() {
	_, err := f.sweeper.Invoke(f.t.Context(), nil)
	require.NoError(f.t, err)
}

// auditPolicies checks each function's recorded calls against its policy in edit(template). It returns the denied calls
// and the unused grants.
func (f *fixture) auditPolicies(edit func(*template) *template) (denied, unused []string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for id, fn := range f.functions {
		assert.NotEmpty(f.t, f.calls[id], "%s made no call", fn.path)
		requests := listLambdaRequests(fn)
		for _, call := range f.calls[id] {
			requests = append(requests, fn.template.listCallRequests(f.t, call)...)
		}
		deniedRequests, unusedGrants := edit(fn.template).resources[fn.id].getPolicy(f.t).auditRequests(requests)
		for _, n := range deniedRequests {
			denied = append(denied, fmt.Sprintf("%s: %s %s %s", fn.path, n.action, n.resource, strings.Join(n.keys, " ")))
		}
		for _, grant := range unusedGrants {
			unused = append(unused, fn.path+": "+grant)
		}
	}
	return denied, unused
}

func keepTemplate(tpl *template) *template { return tpl }

func replaceInTemplate(old, replacement string) func(*template) *template {
	return func(tpl *template) *template {
		edited := parseTemplate(strings.ReplaceAll(tpl.raw.toJSON(), old, replacement), tpl.name, tpl.account)
		edited.deployedValues = tpl.deployedValues
		return edited
	}
}

// checkAlarms asserts that the relay or the sweeper has written the metric of each outbox alarm.
func (f *fixture) checkAlarms(tpl *template) {
	reported := map[string]bool{}
	for line := range strings.Lines(f.metrics.String()) {
		directive := parseJSON(line).getPath("_aws.CloudWatchMetrics.0")
		series := directive.getPath("Namespace").toString()
		for _, dimension := range directive.getPath("Dimensions.0").toStrings() {
			series += " " + dimension + "=" + parseJSON(line).getPath(dimension).toString()
		}
		for _, name := range directive.getPath("Metrics.#.Name").toStrings() {
			reported[series+" "+name] = true
		}
	}
	for _, a := range metrics.ListOutboxAlarms() {
		for _, metric := range tpl.getResource(f.t, "Outbox/"+a.Name+"Alarm").listAlarmMetrics() {
			assert.Contains(f.t, reported, metric.namespace+" "+strings.Join(metric.dimensions, " ")+" "+metric.name)
		}
	}
}
