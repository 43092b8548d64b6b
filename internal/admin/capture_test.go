package admin_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dynabox/dynabox/events"
	"github.com/dynabox/dynabox/internal/admin"
	"github.com/dynabox/dynabox/internal/dev"
	"github.com/dynabox/dynabox/internal/emulator"
	"github.com/dynabox/dynabox/internal/localdeploy"
	"github.com/dynabox/dynabox/internal/manifest/stackoutput"
	"github.com/dynabox/dynabox/internal/table"
	"github.com/dynabox/dynabox/store"
)

type attachObserver chan struct{}

func (attachObserver) OnPublished(string)                               {}
func (o attachObserver) OnAttached(stackoutput.Consumer)                { close(o) }
func (attachObserver) OnRejected(error)                                 {}
func (attachObserver) OnDelivered(string, events.Envelope, dev.Outcome) {}

// captureStack is a dev server whose consumer "copier" copies each item of table "items" to table "copies".
type captureStack struct {
	*admin.Deployment
	t           *testing.T
	server      *dev.Server
	client      *dynamodb.Client
	isRejecting atomic.Bool // the handler fails on the value "poison"
}

// startCaptureStack creates itemCount items whose changes the stream has expired.
func startCaptureStack(t *testing.T, itemCount int) *captureStack {
	var clockOffset atomic.Int64
	clockOffset.Store(int64(-25 * time.Hour))
	attached := make(attachObserver)
	server, err := dev.StartServer(t.Context(), localdeploy.Options{Endpoint: emulator.Options{
		Now: func() time.Time { return time.Now().Add(time.Duration(clockOffset.Load())) },
	}}, attached)
	require.NoError(t, err)
	var process sync.WaitGroup
	t.Cleanup(func() { assert.NoError(t, server.Close()); process.Wait() })
	s := &captureStack{t: t, server: server, client: dynamodb.NewFromConfig(server.NewConfig())}
	for _, name := range []string{"items", "copies"} {
		_, err := server.CreateTable(t.Context(), emulator.Table{Name: name}, func(input *dynamodb.CreateTableInput) {
			input.StreamSpecification = localdeploy.NewCaptureStream()
		})
		require.NoError(t, err)
	}
	for index := range itemCount {
		s.putValues(strconv.Itoa(index), "initial")
	}
	clockOffset.Store(0)

	functionStore, err := store.New(server.NewConfig(), store.Config{Table: server.Table.Name, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	handler := functionStore.Handler(store.NewConsumer("copier", store.Capture("items", func(_ context.Context, tx *store.Tx, change store.Change[map[string]string]) error {
		if (*change.New)["value"] == "poison" && s.isRejecting.Load() {
			return store.Permanent(errors.New("rejected"))
		}
		tx.Put("copies", *change.New)
		return nil
	})))
	process.Go(func() { serveRuntimeAPI(t.Context(), server.URL, handler) })
	<-attached

	for _, variable := range server.GetEnvironment() {
		name, value, _ := strings.Cut(variable, "=")
		t.Setenv(name, value)
	}
	s.Deployment, err = admin.OpenDeployment(t.Context(), admin.Options{Stack: dev.StackName, Endpoint: server.URL})
	require.NoError(t, err)
	return s
}

// serveRuntimeAPI returns when the server closes.
func serveRuntimeAPI(ctx context.Context, serverURL string, handler *store.Handler) {
	client, url := http.Client{Transport: new(http.Transport)}, serverURL+"/2018-06-01/runtime/invocation/"
	for {
		next, err := client.Get(url + "next")
		if err != nil {
			return
		}
		payload, _ := io.ReadAll(next.Body)
		_ = next.Body.Close()
		reply, _ := handler.Invoke(ctx, payload) // an empty reply fails the command
		response, err := client.Post(url+next.Header.Get("Lambda-Runtime-Aws-Request-Id")+"/response", "", bytes.NewReader(reply))
		if err != nil {
			return
		}
		_ = response.Body.Close()
	}
}

func (s *captureStack) putValues(id string, values ...string) {
	for _, value := range values {
		_, err := s.client.PutItem(s.t.Context(), &dynamodb.PutItemInput{TableName: new("items"), Item: table.Item{
			"pk": &types.AttributeValueMemberS{Value: id}, "sk": &types.AttributeValueMemberS{Value: "item"}, "value": &types.AttributeValueMemberS{Value: value},
		}})
		assert.NoError(s.t, err)
	}
}

func (s *captureStack) readValues(tableName string) map[string]string {
	out, err := s.client.Scan(s.t.Context(), &dynamodb.ScanInput{TableName: &tableName})
	require.NoError(s.t, err)
	values := map[string]string{}
	for _, item := range out.Items {
		values[table.FormatKeyValue(item["pk"])] = table.FormatKeyValue(item["value"])
	}
	return values
}

func (s *captureStack) listDeadLetters() []admin.Failure {
	failures, err := table.CollectValues(s.ListFailures(s.t.Context(), admin.FailureQuery{Consumer: "copier", DeadLettersOnly: true}), nil)
	require.NoError(s.t, err)
	return failures
}

// drainUntil repeats Drain, which skips a process that is between two polls.
func (s *captureStack) drainUntil(isDone func() bool) {
	ctx, cancel := context.WithTimeout(s.t.Context(), time.Minute)
	defer cancel()
	for !isDone() {
		require.NoError(s.t, cmp.Or(s.server.Drain(ctx), ctx.Err()))
	}
}

func TestBackfillResumesBesideConcurrentWrites(t *testing.T) {
	const itemCount = 250
	s := startCaptureStack(t, itemCount)
	options := admin.BackfillOptions{Consumer: "copier", RatePerSecond: 100_000}
	plan, err := s.PlanBackfill(t.Context(), options)
	require.NoError(t, err)
	ctx, interrupt := context.WithCancel(t.Context())
	result, err := plan.Apply(ctx, func(int) { interrupt() })
	require.ErrorIs(t, err, context.Canceled)
	require.Equal(t, 100, result.DeliveredCount)
	require.Len(t, s.readValues("copies"), 100)

	options.ResumeToken = result.ResumeToken
	plan, err = s.PlanBackfill(t.Context(), options)
	require.NoError(t, err)
	var writer sync.WaitGroup
	writer.Go(func() {
		for index := 0; index < itemCount; index += 10 {
			s.putValues(strconv.Itoa(index), fmt.Sprint("updated ", index))
			assert.NoError(t, s.server.Drain(t.Context()))
		}
	})
	result, err = plan.Apply(t.Context(), nil)
	writer.Wait()
	require.NoError(t, err)
	require.Equal(t, admin.BackfillResult{DeliveredCount: 150}, result)
	expected := s.readValues("items")
	require.Equal(t, "updated 240", expected["240"])
	s.drainUntil(func() bool { return maps.Equal(expected, s.readValues("copies")) })

	options.ResumeToken = "invalid"
	_, err = s.PlanBackfill(t.Context(), options)
	require.ErrorContains(t, err, "the resume token is not from a backfill")
}

func TestBackfillListsFailedKeys(t *testing.T) {
	s := startCaptureStack(t, 2)
	s.isRejecting.Store(true)
	s.putValues("0", "poison")
	s.putValues(table.MetaPartition, "own")
	plan, err := s.PlanBackfill(t.Context(), admin.BackfillOptions{Consumer: "copier", RatePerSecond: 100})
	require.NoError(t, err)
	result, err := plan.Apply(t.Context(), nil)
	require.ErrorContains(t, err, "did not apply 1 item")
	require.Equal(t, 1, result.DeliveredCount)
	require.JSONEq(t, `{"pk":{"S":"0"},"sk":{"S":"item"}}`, string(result.FailedKeys[0]))
}

func TestRedriveAndDiscardCapturedChanges(t *testing.T) {
	s := startCaptureStack(t, 0)
	s.isRejecting.Store(true)
	s.putValues("a", "poison", "2", "3")
	s.drainUntil(func() bool { return len(s.listDeadLetters()) == 3 })
	redrive := func() (admin.RedriveResult, error) {
		var listed []admin.Event
		preview := admin.Preview[admin.Event]{Limit: 10, Show: func(deadLetters []admin.Event) { listed = deadLetters }}
		plan, err := s.PlanRedrive(t.Context(), admin.RedriveOptions{Consumer: "copier", Preview: preview}, nil)
		require.NoError(t, err)
		require.Len(t, listed, plan.MessageCount)
		return plan.Apply(t.Context(), nil)
	}
	_, err := redrive()
	require.ErrorContains(t, err, "the function did not apply it")
	require.Empty(t, s.readValues("copies"))

	s.isRejecting.Store(false)
	result, err := redrive()
	require.NoError(t, err)
	require.Equal(t, admin.RedriveResult{Found: 3, Returned: 3}, result)
	require.Equal(t, map[string]string{"a": "3"}, s.readValues("copies"))
	require.Empty(t, s.listDeadLetters())

	s.isRejecting.Store(true)
	s.putValues("a", "poison")
	s.drainUntil(func() bool { return len(s.listDeadLetters()) == 1 })
	plan, err := s.PlanInboxDiscard(t.Context(), admin.InboxDiscardOptions{Consumer: "copier", Reason: "invalid value"}, nil)
	require.NoError(t, err)
	require.Empty(t, plan.Notices)
	backup, err := admin.CreateBackup(t.TempDir())
	require.NoError(t, err)
	_, err = plan.Apply(t.Context(), backup, nil)
	require.NoError(t, errors.Join(err, backup.Close()))
	s.putValues("a", "5")
	s.drainUntil(func() bool { return s.readValues("copies")["a"] == "5" })
}
