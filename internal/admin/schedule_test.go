package admin

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dynabox/dynabox/functions/shop"
	"github.com/dynabox/dynabox/internal/localdeploy"
	"github.com/dynabox/dynabox/internal/manifest/stackoutput"
	"github.com/dynabox/dynabox/internal/table"
	"github.com/dynabox/dynabox/store"
)

type scheduleFixture struct {
	*Deployment
	local  *localdeploy.Deployment
	writer *store.Store
}

func newScheduleFixture(t *testing.T) scheduleFixture {
	t.Helper()
	local, err := localdeploy.StartDeployment(t.Context(), localdeploy.Options{})
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, local.Close()) })
	writer, err := local.NewStore(shop.OrdersSource)
	require.NoError(t, err)
	outputs := stackoutput.Stack{Outboxes: []stackoutput.Outbox{{Table: stackoutput.Table(local.GetSchema())}}}
	return scheduleFixture{&Deployment{config: local.NewConfig(), outputs: outputs}, local, writer}
}

func (f scheduleFixture) scheduleOrder(t *testing.T, key, orderID string, dueAt time.Time) {
	t.Helper()
	var tx store.Tx
	tx.Schedule(key, dueAt, shop.OrderPlaced{OrderID: orderID})
	require.NoError(t, f.writer.Commit(t.Context(), &tx))
}

func getScheduleKey(s Schedule) string { return s.Key }

func TestSchedulesAreListedOnceInDueOrder(t *testing.T) {
	f, start := newScheduleFixture(t), time.Now().Add(time.Hour).Truncate(time.Second)
	var expected []string
	for index := range 180 {
		key, orderID := fmt.Sprint(index), "shared" // one shard has several pages
		if index%3 == 0 {
			orderID = key
			f.scheduleOrder(t, key, orderID, start.Add(-time.Minute)) // becomes stale
		}
		f.scheduleOrder(t, key, orderID, start.Add(time.Duration(index)*time.Second))
		expected = append(expected, key)
	}
	streamKeys := func(filter table.ScheduleFilter) []string {
		schedules, err := table.CollectValues(f.StreamSchedules(t.Context(), filter), nil)
		require.NoError(t, err)
		return mapSlice(schedules, getScheduleKey)
	}
	assert.Equal(t, expected, streamKeys(table.ScheduleFilter{}))
	assert.Equal(t, expected[10:20], streamKeys(table.ScheduleFilter{DueFrom: start.Add(10 * time.Second), DueBefore: start.Add(20 * time.Second)}))
	assert.Len(t, streamKeys(table.ScheduleFilter{Subject: "order/shared"}), 120)

	var pages [][]string
	for token := ""; pages == nil || token != ""; {
		page, err := f.ListSchedules(t.Context(), table.ScheduleFilter{}, token)
		require.NoError(t, err)
		pages, token = append(pages, mapSlice(page.Rows, getScheduleKey)), page.ContinuationToken
	}
	assert.Equal(t, []int{0, PageSize, PageSize, PageSize, 30}, mapSlice(pages, func(keys []string) int { return len(keys) }), "the first page reads only stale pointers")
	assert.Equal(t, expected, slices.Concat(pages...))

	_, err := f.ListSchedules(t.Context(), table.ScheduleFilter{}, "!")
	assert.ErrorAs(t, err, new(UsageError))
}

func TestScheduleCancelFailsAfterReplacementOrFiring(t *testing.T) {
	f, id := newScheduleFixture(t), table.ScheduleID{Source: shop.OrdersSource, Key: "expire"}
	f.scheduleOrder(t, id.Key, "1", time.Now().Add(time.Hour))
	plan, err := f.PlanScheduleCancel(t.Context(), id)
	require.NoError(t, err)
	f.scheduleOrder(t, id.Key, "1", time.Now().Add(-time.Hour))
	require.ErrorContains(t, plan.Apply(t.Context()), "it was replaced after the plan")

	plan, err = f.PlanScheduleCancel(t.Context(), id)
	require.NoError(t, err)
	require.NoError(t, f.local.Drain(t.Context()))
	require.ErrorContains(t, plan.Apply(t.Context()), "it fired first")
	_, err = f.SearchEvents(t.Context(), SearchOptions{Subject: "order/1"}, nil)
	assert.NoError(t, err)
}
