package main

import (
	"context"
	"math"

	"github.com/spf13/cobra"

	"github.com/dynabox/dynabox/internal/admin"
	"github.com/dynabox/dynabox/internal/admin/display"
)

func (a *app) newInboxFailuresCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:               "failures CONSUMER [ID...]",
		Short:             "List the events that are retrying or dead-lettered",
		Long:              "Lists a consumer's failure records, with their attempts, last errors and next attempts. It receives no message.",
		Example:           formatExamples("dynabox inbox failures billing --stack Shop", "dynabox inbox failures billing --dead-letters --json --table outbox"),
		Args:              acceptArgs(1, math.MaxInt),
		ValidArgsFunction: a.completeConsumer,
	}
	var query admin.FailureQuery
	cmd.Flags().BoolVar(&query.DeadLettersOnly, "dead-letters", false, "only dead letters")
	cmd.RunE = a.runWithDeployment(func(ctx context.Context, d *admin.Deployment, args []string) error {
		query.Consumer, query.IDs = args[0], args[1:]
		return a.writeList(d.ListFailures(ctx, query), listFormat[admin.Failure]{
			header: failureHeader, formatRow: formatFailureRow, emptyText: "Consumer " + query.Consumer + " has no matching failure records.",
		})
	})
	return cmd
}

var failureHeader = []string{"id", "type", "subject", "state", "attempts", "next attempt", "last error"}

func formatFailureRow(f admin.Failure) []string {
	return []string{
		f.ID, formatOptional(f.Type), display.FormatPosition(f.Subject, f.Sequence), string(f.State),
		formatInteger(f.Attempts), display.FormatTime(f.NextAttemptAt), formatOptional(f.LastError),
	}
}
