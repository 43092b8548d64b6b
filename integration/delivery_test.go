package integration_test

import (
	"context"
	"testing"
	"time"

	"github.com/aws/aws-sdk-go-v2/feature/dynamodb/expression"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/dynabox/dynabox/functions/shop"
	"github.com/dynabox/dynabox/integration/localshop"
	"github.com/dynabox/dynabox/internal/destination"
	"github.com/dynabox/dynabox/internal/emulator"
	"github.com/dynabox/dynabox/internal/localdeploy"
	"github.com/dynabox/dynabox/store"
)

func startShop(t *testing.T, options localdeploy.Options) *localshop.Shop {
	t.Helper()
	t.Parallel()
	s, err := localshop.StartShop(t.Context(), options)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, s.Close()) })
	return s
}

func placeOrders(t *testing.T, s *localshop.Shop, orderCount int) []shop.OrderPlaced {
	t.Helper()
	orders := localshop.GenerateOrders(1, orderCount, "a", "b")
	require.NoError(t, s.PlaceOrders(t.Context(), orders...))
	return orders
}

func drainAndAudit(t *testing.T, s *localshop.Shop) localshop.AuditReport {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	require.NoError(t, s.ExpireOrders(ctx, nil, nil))
	report, err := s.RunAudit(ctx)
	require.NoError(t, err)
	return report
}

// A queue has a single consumer, and the shop has four.
func TestAuditPassesUnderFaults(t *testing.T) {
	for _, kind := range []destination.Kind{destination.ClassicBus, destination.BusV2, destination.Topic, destination.FIFOTopic} {
		t.Run(string(kind), func(t *testing.T) {
			s := startShop(t, localdeploy.Options{Destination: kind})
			faults := []emulator.Fault{
				{Kind: emulator.LostResponse, Operation: "TransactWriteItems", MaxInjections: 3},
				{Kind: emulator.Conflict, Operation: "TransactWriteItems", MaxInjections: 3},
				{Kind: emulator.FailedEntries, MaxInjections: 5},
				{Kind: emulator.Unprocessed, MaxInjections: 5},
				{Kind: emulator.Duplicate},
				{Kind: emulator.Reorder},
			}
			for _, fault := range faults {
				s.InjectFault(fault)
			}
			orders := placeOrders(t, s, 8)
			require.NoError(t, s.PayOrders(t.Context(), orders[:2]...))
			require.NoError(t, s.ExpireOrders(t.Context(), orders[2:4], orders[4:6]))
			require.NoError(t, drainAndAudit(t, s).CheckCounts())
			for _, fault := range faults {
				assert.Positive(t, s.GetInjectionCount(fault.Kind), fault.Kind)
			}
		})
	}
}

// moto executes one request at a time, so a call of the sweep can exceed its timeout of 5 seconds.
func TestSweeperPublishesWithoutStream(t *testing.T) {
	s := startShop(t, localdeploy.Options{Endpoint: emulator.Options{IgnoreDeadlines: true}})
	placeOrders(t, s, 5)
	sweep, err := s.SweepPending(t.Context())
	require.NoError(t, err)
	assert.EqualValues(t, 5, sweep.Published)
	assert.NoError(t, drainAndAudit(t, s).CheckCounts(), "the stream's later deliveries are deduplicated")
}

func TestOutageLeavesEventsPending(t *testing.T) {
	s := startShop(t, localdeploy.Options{})
	removeFault := s.InjectFault(emulator.Fault{Kind: emulator.Outage, Service: emulator.EventBridge})
	placeOrders(t, s, 5)

	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	s.ObserveCalls(func(emulator.Call) {
		if s.GetInjectionCount(emulator.Outage) >= 3 {
			stop()
		}
	})
	s.Run(ctx)
	pending, err := s.CountPending(t.Context())
	require.NoError(t, err)
	assert.Equal(t, 5, pending)

	removeFault()
	assert.NoError(t, drainAndAudit(t, s).CheckCounts())
}

func TestAuditDetectsOrderThatIsPaidAndCancelled(t *testing.T) {
	s := startShop(t, localdeploy.Options{})
	require.NoError(t, s.PayOrders(t.Context(), placeOrders(t, s, 1)...))
	checkoutStore, err := s.NewStore(shop.CheckoutSource)
	require.NoError(t, err)
	var tx store.Tx
	tx.Emit(shop.OrderCancelled{OrderID: "1"})
	tx.Emit(shop.RefundRequested{OrderID: "1"})
	require.NoError(t, checkoutStore.Commit(t.Context(), &tx))
	assert.EqualError(t, drainAndAudit(t, s).CheckCounts(),
		"orders both paid and cancelled: found 1, expected 0\npayments accepted or refunded: found 0, expected 1")
}

func TestAuditDetectsIncorrectCounts(t *testing.T) {
	s := startShop(t, localdeploy.Options{})
	placeOrders(t, s, 2)
	reportBeforeDrain, err := s.RunAudit(t.Context())
	require.NoError(t, err)
	assert.ErrorContains(t, reportBeforeDrain.CheckCounts(), "invoices: found 0, expected 2")
	assert.ErrorContains(t, reportBeforeDrain.CheckCounts(), "events still pending: found 2, expected 0")
	assert.ErrorContains(t, reportBeforeDrain.CheckCounts(), "orders paid or cancelled: found 0, expected 2")

	otherStore, err := s.NewStore("other")
	require.NoError(t, err)
	var tx store.Tx
	tx.Update("shop", shop.Key{Partition: "account/a", Sort: "balance"}, expression.Add(expression.Name("cents"), expression.Value(1)))
	require.NoError(t, otherStore.Commit(t.Context(), &tx))
	assert.EqualError(t, drainAndAudit(t, s).CheckCounts(), "cents in balances: found 312, expected 311")
}
