package admin

import (
	"cmp"
	"encoding/json/v2"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/feature/dynamodb/attributevalue"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dynabox/dynabox/events"
	"github.com/dynabox/dynabox/internal/emulator"
	"github.com/dynabox/dynabox/internal/manifest/stackoutput"
	"github.com/dynabox/dynabox/internal/table"
)

type fixture struct {
	*testing.T
	deployment *Deployment
	client     *dynamodb.Client
	outbox     *table.Table
	parkedAt   time.Time
}

func newFixture(t *testing.T) *fixture {
	t.Helper()
	endpoint, err := emulator.StartEndpoint(emulator.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, endpoint.Close()) })
	_, err = endpoint.CreateTable(t.Context(), emulator.Table{})
	require.NoError(t, err)
	f := &fixture{T: t, client: dynamodb.NewFromConfig(endpoint.NewConfig()), parkedAt: time.Now()}
	f.deployment = &Deployment{config: endpoint.NewConfig(), outputs: stackoutput.Stack{Outboxes: []stackoutput.Outbox{{Table: stackoutput.Table{Name: "outbox"}}}}}
	f.outbox, err = table.New(f.client, table.Schema{Name: "outbox"})
	require.NoError(t, err)
	return f
}

// putParked stores text under the key of envelope. An empty text is replaced by a valid event.
func (f *fixture) putParked(envelope events.Envelope, text string) {
	f.Helper()
	envelope.Source, envelope.Type = cmp.Or(envelope.Source, "s"), "t"
	if text == "" {
		var err error
		text, err = envelope.Encode("{}")
		require.NoError(f, err)
	}
	key := table.GetPendingKey(&envelope)
	item, err := attributevalue.MarshalMap(map[string]string{
		"pk": strings.Replace(key.Partition, table.PendingPrefix, table.ParkedPrefix, 1), "sk": key.Sort,
		"cloudevent": text, "dynabox_reason": "rejected", "dynabox_at": f.parkedAt.UTC().Format(time.RFC3339),
	})
	require.NoError(f, err)
	_, err = f.client.PutItem(f.Context(), &dynamodb.PutItemInput{TableName: &f.outbox.Name, Item: item})
	require.NoError(f, err)
}

func (f *fixture) putUnordered(count int) {
	for index := range count {
		f.putParked(events.Envelope{ID: fmt.Sprint("id-", index)}, "")
	}
}

func (f *fixture) listParked() []table.StoredEvent {
	f.Helper()
	parked, err := table.CollectValues(queryParked(f.Context(), f.outbox, ""), nil)
	require.NoError(f, err)
	return parked
}

func (f *fixture) createBackup() *Backup {
	f.Helper()
	backup, err := CreateBackup(f.TempDir())
	require.NoError(f, err)
	return backup
}

func ignoreEvent(Event) error { return nil }

func TestRetryKeepsSequenceOrderAcrossPages(t *testing.T) {
	f := newFixture(t)
	var expected, actual []uint64
	for sequence := uint64(1); sequence <= maxShardPageSize+5; sequence++ {
		f.putParked(events.Envelope{ID: fmt.Sprint("ordered-", sequence), Subject: "a", Sequence: sequence}, "")
		expected = append(expected, sequence)
	}
	f.putUnordered(40)
	f.putParked(events.Envelope{ID: "unreadable"}, "{")
	require.Len(t, f.listParked(), len(expected)+41)

	plan, err := f.deployment.PlanRetry(t.Context(), ParkedSelection{}, nil)
	require.NoError(t, err)
	assert.Equal(t, len(expected)+40, plan.EventCount)
	require.ErrorContains(t, plan.ExcludedErr, "event unreadable is unreadable")
	require.NoError(t, plan.Apply(t.Context(), nil, func(event Event) error {
		if event.Sequence > 0 {
			actual = append(actual, event.Sequence)
		}
		return nil
	}))
	assert.Equal(t, expected, actual)
	assert.Len(t, f.listParked(), 1)
}

func TestDiscardDeletesNothingIfBackupFails(t *testing.T) {
	f := newFixture(t)
	f.putUnordered(50)
	plan, err := f.deployment.PlanDiscard(t.Context(), ParkedSelection{}, nil)
	require.NoError(t, err)
	backup := f.createBackup()
	require.NoError(t, backup.Close())
	require.ErrorIs(t, plan.Apply(t.Context(), backup, ignoreEvent), os.ErrClosed)
	assert.Len(t, f.listParked(), 50)
}

func TestBackupRestoresEventsAfterOutputFailure(t *testing.T) {
	f := newFixture(t)
	f.putUnordered(50)
	expected := f.listParked()
	plan, err := f.deployment.PlanDiscard(t.Context(), ParkedSelection{}, nil)
	require.NoError(t, err)
	backup, outputErr := f.createBackup(), errors.New("broken pipe")
	require.ErrorIs(t, plan.Apply(t.Context(), backup, func(Event) error { return outputErr }), outputErr)
	require.NoError(t, backup.Close())
	remainingCount := len(f.listParked())
	assert.True(t, 0 < remainingCount && remainingCount < 50, "%d events remain", remainingCount)

	content, err := os.ReadFile(backup.GetPath())
	require.NoError(t, err)
	for line := range strings.Lines(string(content)) {
		item, err := attributevalue.UnmarshalMapJSON([]byte(line))
		require.NoError(t, err)
		_, err = f.client.PutItem(t.Context(), &dynamodb.PutItemInput{TableName: &f.outbox.Name, Item: item})
		require.NoError(t, err)
	}
	assert.Equal(t, expected, f.listParked())
}

func TestDiscardExcludesEventsParkedAfterPlan(t *testing.T) {
	f := newFixture(t)
	f.putParked(events.Envelope{ID: "planned", Subject: "a", Sequence: 1}, "")
	plan, err := f.deployment.PlanDiscard(t.Context(), ParkedSelection{}, nil)
	require.NoError(t, err)
	f.parkedAt = f.parkedAt.Add(time.Second)
	f.putParked(events.Envelope{ID: "later", Subject: "a", Sequence: 2}, "")
	require.NoError(t, plan.Apply(t.Context(), f.createBackup(), ignoreEvent))
	remaining := f.listParked()
	require.Len(t, remaining, 1)
	assert.Equal(t, "later", remaining[0].ID)
}

func TestPlanCorrectionComparesFileWithOriginal(t *testing.T) {
	const truncated = `{"specversion":"1.0","id":"e","previousid":"d","tenant":"x","data":{`
	for name, test := range map[string]struct{ original, predecessorID, attributes, expectedError string }{
		"same previousid":      {truncated, "", `"previousid":"d"`, ""},
		"changed previousid":   {truncated, "", `"previousid":"x"`, `must keep its previousid, which is "d"`},
		"predecessor's id":     {truncated, "p", `"previousid":"p"`, ""},
		"not predecessor's id": {"{", "p", `"previousid":"x"`, `sequence 1 has id "p"`},
		"added to readable":    {"", "p", `"previousid":"p"`, ""},
		"existing extension":   {truncated, "", `"previousid":"d","tenant":"y"`, ""},
		"unknown attribute":    {truncated, "", `"previousid":"d","datetime":"y"`, `attribute "datetime" is unknown`},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			f.putParked(events.Envelope{ID: "e", Subject: "a", Sequence: 2}, test.original)
			if test.predecessorID != "" {
				f.putParked(events.Envelope{ID: test.predecessorID, Subject: "a", Sequence: 1}, "")
			}
			content := buildEventJSON(`"sequence":"00000000000000000002","data":{},` + test.attributes)
			file, err := ReadEventFile(strings.NewReader(content))
			require.NoError(t, err)
			plan, err := f.deployment.PlanCorrection(t.Context(), "e", file, nil)
			if test.expectedError != "" {
				require.ErrorContains(t, err, test.expectedError)
				return
			}
			require.NoError(t, err)
			require.NoError(t, plan.Apply(t.Context(), f.createBackup(), ignoreEvent))
			found, err := findID(t.Context(), f.outbox, EventReference{ID: "e"}, false, nil)
			require.NoError(t, err)
			require.Len(t, found, 1)
			assert.Equal(t, table.StatePending, found[0].State)
			assert.Equal(t, content, found[0].CloudEvent)
		})
	}
}

func TestPlanCorrectionRejectsChangedTypeOrDataKind(t *testing.T) {
	f := newFixture(t)
	f.putParked(events.Envelope{ID: "e", Subject: "a"}, "")
	for content, expectedError := range map[string]string{
		strings.Replace(buildEventJSON(`"data":{}`), `"type":"t"`, `"type":"typo"`, 1): `must keep its type, which is "t" and not "typo"`,
		buildEventJSON(`"data":"{}"`): `must keep the JSON kind of its "data"`,
	} {
		file, err := ReadEventFile(strings.NewReader(content))
		require.NoError(t, err)
		_, err = f.deployment.PlanCorrection(t.Context(), "e", file, nil)
		assert.ErrorContains(t, err, expectedError)
	}
}

func TestEventAtDepthLimitIsEncodable(t *testing.T) {
	for depth := 9998; depth <= 10001; depth++ {
		text := strings.Repeat("[", depth) + strings.Repeat("]", depth)
		event := convertEvent(table.StoredEvent{CloudEvent: text})
		_, err := json.Marshal(event)
		require.NoError(t, err, "depth %d", depth)
		assert.Equal(t, text, event.GetStoredText())
	}
}
