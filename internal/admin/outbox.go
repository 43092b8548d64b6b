package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/dynabox/dynabox/internal/admin/display"
	"github.com/dynabox/dynabox/internal/manifest/stackoutput"
	"github.com/dynabox/dynabox/internal/relay"
	"github.com/dynabox/dynabox/internal/table"
)

// ListOutboxNames returns the names of the outboxes' tables.
func (d *Deployment) ListOutboxNames() []string {
	return mapSlice(d.outputs.Outboxes, func(o stackoutput.Outbox) string { return o.Table.Name })
}

// SelectOutbox returns the deployment with only one of its outboxes, as --table does.
func (d *Deployment) SelectOutbox(tableName string) (*Deployment, error) {
	index := slices.Index(d.ListOutboxNames(), tableName)
	if index < 0 {
		return nil, UsageError(fmt.Sprintf("table %.255q is not an outbox of this deployment", tableName))
	}
	selected := *d
	selected.Table, selected.outputs.Outboxes = tableName, d.outputs.Outboxes[index:index+1]
	return &selected, nil
}

func (d *Deployment) openAllOutboxes(ctx context.Context) ([]*table.Table, error) {
	tables, err := d.openAllTables(ctx)
	return mapSlice(d.ListOutboxNames(), func(name string) *table.Table { return tables[name] }), err
}

// outboxTable is a table with the configuration of its relay.
type outboxTable struct {
	*table.Table
	output  stackoutput.Outbox
	history relay.History // the default if output.History is empty
}

// openOutbox returns an error unless the deployment has exactly one outbox.
func (d *Deployment) openOutbox(ctx context.Context) (outbox outboxTable, err error) {
	switch outboxes := d.outputs.Outboxes; {
	case len(outboxes) > 1:
		return outbox, fmt.Errorf("stack %s has several outboxes; add --table with one of: %s", d.Stack, display.FormatList(d.ListOutboxNames()))
	case len(outboxes) == 0 && d.Stack != "":
		return outbox, fmt.Errorf("stack %s has only consumers; add --table with the publisher's table", d.Stack)
	case len(outboxes) == 0:
		return outbox, errNoTable
	}
	outbox = outboxTable{output: d.outputs.Outboxes[0], history: relay.DefaultHistory}
	if outbox.output.History != "" {
		if err := outbox.history.UnmarshalText([]byte(outbox.output.History)); err != nil {
			return outbox, err
		}
	}
	outbox.Table, err = d.openTable(ctx, outbox.output.Table)
	return outbox, err
}

func (d *Deployment) openOutboxWithHistory(ctx context.Context) (outboxTable, error) {
	outbox, err := d.openOutbox(ctx)
	if err == nil && outbox.history == relay.NoHistory {
		err = errors.New("this outbox keeps no history (DYNABOX_HISTORY is none), so there is nothing to read")
	}
	return outbox, err
}
