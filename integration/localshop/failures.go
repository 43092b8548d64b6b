package localshop

import (
	"context"
	"errors"
	"fmt"

	"github.com/aws/aws-sdk-go-v2/service/dynamodb"
	"github.com/aws/aws-sdk-go-v2/service/dynamodb/types"

	"github.com/dynabox/dynabox/events"
	"github.com/dynabox/dynabox/functions/shop"
	"github.com/dynabox/dynabox/internal/table"
	"github.com/dynabox/dynabox/store"
)

// The events that [Shop.CommitInvalidEvents] commits.
const (
	// blockedCustomer's first invoice is dead-lettered by the ledger and the mailer, and the ledger holds the later ones.
	blockedCustomer = "acme"
	// invalidOrderCount orders are dead-lettered by billing and the checkout.
	invalidOrderCount = 3
	// UnreadableEventID is parked by the next sweep.
	UnreadableEventID = "import-7"
)

// invalidOrder and invalidInvoice have an amount of the wrong JSON type.
type invalidOrder struct {
	shop.OrderPlaced
	Cents string `json:"cents"`
}

type invalidInvoice struct {
	shop.InvoiceIssued
	Cents string `json:"cents"`
}

// CommitInvalidEvents commits events that need an operator, as a faulty writer would. [Shop.RunAudit] fails afterwards.
func (s *Shop) CommitInvalidEvents(ctx context.Context) error {
	billing, err := s.NewStore(shop.BillingSource)
	if err != nil {
		return err
	}
	var orders, invoices store.Tx
	for index := range invalidOrderCount {
		orders.Emit(invalidOrder{shop.OrderPlaced{OrderID: fmt.Sprint("legacy-", index+1), Customer: "globex"}, "12.50"})
	}
	invoices.Emit(invalidInvoice{shop.InvoiceIssued{OrderID: "manual-1", Customer: blockedCustomer}, "99.00"})
	invoices.Emit(shop.InvoiceIssued{OrderID: "manual-2", Customer: blockedCustomer, Cents: 4200})
	invoices.Emit(shop.InvoiceIssued{OrderID: "manual-3", Customer: blockedCustomer, Cents: 1800})
	return errors.Join(s.api.Store.Commit(ctx, &orders), billing.Commit(ctx, &invoices), s.commitUnreadableEvent(ctx))
}

func (s *Shop) commitUnreadableEvent(ctx context.Context) error {
	client := dynamodb.NewFromConfig(s.NewConfig())
	outbox, err := table.New(client, s.GetSchema())
	if err != nil {
		return err
	}
	const textWithoutType = `{"specversion":"1.0","id":"` + UnreadableEventID + `","source":"shop.orders","subject":"order/imported",` +
		`"data":{"orderId":"imported","customer":"initech","cents":700}}`
	put, err := outbox.NewPendingPut(&events.Envelope{ID: UnreadableEventID, Source: shop.OrdersSource, Subject: "order/imported"}, textWithoutType)
	if err == nil {
		_, err = client.TransactWriteItems(ctx, &dynamodb.TransactWriteItemsInput{TransactItems: []types.TransactWriteItem{put}})
	}
	return err
}
