package admin

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dynabox/dynabox/internal/localdeploy"
	"github.com/dynabox/dynabox/internal/manifest/stackoutput"
	"github.com/dynabox/dynabox/internal/table"
)

func newTestConsumer(t *testing.T) consumer {
	deployment, err := localdeploy.StartDeployment(t.Context(), localdeploy.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, deployment.Close()) })
	inbox, err := table.New(dynamodb.NewFromConfig(deployment.NewConfig()), deployment.GetSchema())
	require.NoError(t, err)
	return newConsumer(stackoutput.Consumer{Name: "billing"}, inbox)
}

func putDeadLetter(t *testing.T, c consumer, eventID, group, body string, second int) table.InboxID {
	id := table.InboxID{Consumer: c.Name, Source: "shop", EventID: eventID}
	puts := c.inbox.NewFailurePuts(id, table.Failure{Attempts: 1, DeadLetteredAt: time.Unix(int64(second), 0), Group: group, Body: body})
	c.inbox.WriteItems(t.Context(), nil, puts)
	assert.NoError(t, table.GetFirstError(puts))
	return id
}

func TestDeadLettersAreVisitedOnceInGroupOrder(t *testing.T) {
	c := newTestConsumer(t)
	expected, actual := map[string][]string{}, map[string][]string{}
	for index := range 30 {
		id, group := fmt.Sprint("e#", index), fmt.Sprint("group", index%3)
		putDeadLetter(t, c, id, group, "body", index)
		expected[group] = append(expected[group], id)
	}
	selection, err := c.selectDeadLetters(t.Context(), deadLetterQuery{})
	require.NoError(t, err)
	selection.keysPerPass = 7
	var mutex sync.Mutex
	require.NoError(t, selection.visitDeadLetters(t.Context(), func(_ context.Context, f *table.StoredFailure) error {
		putDeadLetter(t, c, f.EventID, f.Group, f.Body, 100) // it fails again
		mutex.Lock()
		defer mutex.Unlock()
		actual[f.Group] = append(actual[f.Group], f.EventID)
		return nil
	}))
	assert.Equal(t, expected, actual)
}

func TestFailuresAreListedOnceAcrossBatches(t *testing.T) {
	f := newFixture(t)
	var expected []string
	var puts []*table.Request
	for index := range failureBatchSize + 5 {
		id := table.InboxID{Consumer: "billing", Source: "shop", EventID: fmt.Sprint("e#", index)}
		expected, puts = append(expected, id.EventID), append(puts, f.outbox.NewFailurePuts(id, table.Failure{Attempts: 1})...)
	}
	f.outbox.WriteItems(t.Context(), nil, puts)
	require.NoError(t, table.GetFirstError(puts))

	list := f.deployment.ListFailures(t.Context(), FailureQuery{Consumer: "billing"})
	failures, err := table.CollectValues(list, nil)
	require.NoError(t, err)
	assert.Equal(t, sortUnique(expected), slices.Sorted(slices.Values(mapSlice(failures, func(f Failure) string { return f.ID }))))
	for first, err := range list {
		require.NoError(t, err)
		assert.Equal(t, failures[0], first)
		break
	}
}

func TestOnlyAnUnchangedDeadLetterIsDeleted(t *testing.T) {
	c := newTestConsumer(t)
	for _, body := range []string{"small", strings.Repeat("x", 400<<10)} {
		id := putDeadLetter(t, c, "e1", "", body, 1)
		stale, err := c.inbox.GetStoredFailure(t.Context(), id)
		require.NoError(t, err)
		putDeadLetter(t, c, "e1", "", body, 2)
		require.ErrorIs(t, c.inbox.DeleteFailure(t.Context(), stale), table.ErrChanged)

		current, err := c.inbox.GetStoredFailure(t.Context(), id)
		require.NoError(t, err)
		require.NoError(t, current.ValidateBody())
		assert.Len(t, current.Body, len(body))
		require.NoError(t, c.inbox.DeleteFailure(t.Context(), current))
		current, err = c.inbox.GetStoredFailure(t.Context(), id)
		require.NoError(t, err)
		assert.Nil(t, current)
	}
}
