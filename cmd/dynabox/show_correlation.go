package main

import (
	"context"
	"strings"

	"github.com/dynabox/dynabox/internal/admin"
	"github.com/dynabox/dynabox/internal/admin/display"
)

// maxIndentDepth limits the width of a tree's rows. A deeper row shows its depth as a number.
const maxIndentDepth = 16

func (a *app) showCausationTree(ctx context.Context, d *admin.Deployment, options admin.SearchOptions) error {
	tree, err := readWithProgress(ctx, "searching", d.ReadCausationTree, options)
	if err != nil {
		return err
	}
	a.WriteResult(tree, func() {
		a.WriteRows([]string{"type", "id", "source", "subject", "committed", "state"}, tree, formatCausationRow)
	})
	return nil
}

func formatCausationRow(node admin.CausationNode) []string {
	prefix := strings.Repeat("> ", min(node.Depth, maxIndentDepth))
	if node.Depth > maxIndentDepth {
		prefix += "(" + formatInteger(node.Depth) + ") "
	}
	return []string{prefix + formatOptional(node.Type), node.ID, node.Source, node.FormatPosition(), display.FormatTime(node.Time), string(node.State)}
}
