package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/dynabox/dynabox/cmd/dynabox/internal/terminal"
	"github.com/dynabox/dynabox/internal/admin"
	"github.com/dynabox/dynabox/internal/admin/display"
)

func (a *app) newInboxShowCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "show CONSUMER [ID | --subject SUBJECT]",
		Short: "Show a consumer's state for an event or a subject",
		Long: "Shows whether a consumer applied, skipped, holds, is retrying or dead-lettered an event, or its cursor for a subject.\n" +
			"With neither, it lists all recorded skips.",
		Example: formatExamples("dynabox inbox show billing 01a3c0de-0000-7000-8000-000000000042 --stack Shop",
			"dynabox inbox show ledger --subject account/7 --stack Shop"),
		Args:              acceptArgs(1, 2),
		ValidArgsFunction: a.completeConsumer,
	}
	var query admin.InboxQuery
	cmd.Flags().StringVar(&query.Subject, "subject", "", "the `subject`")
	cmd.Flags().StringVar(&query.Source, "source", "", "the `source`, if it cannot be inferred")
	cmd.RunE = a.runWithDeployment(func(ctx context.Context, d *admin.Deployment, args []string) error {
		query.Consumer, query.EventID = args[0], getOptionalArg(args, 1)
		var written admin.InboxReport
		if !a.JSON {
			query.OnPartial = func(partial admin.InboxReport) {
				terminal.ClearProgress()
				a.writeInboxReport(partial, written)
				written = partial
			}
		}
		report, err := readWithProgress(ctx, "searching", d.InspectInbox, query)
		if err == nil {
			a.WriteResult(report, func() { a.writeInboxReport(report, written) })
		}
		return err
	})
	return cmd
}

// writeInboxReport writes the parts of report that are not in written, which is the preceding partial report or zero.
func (a *app) writeInboxReport(report, written admin.InboxReport) {
	if report.Summary != written.Summary {
		if written.Summary != "" {
			a.WriteLine("")
		}
		a.WriteLine("%s", report.Summary)
	}
	report.Held, report.Skips = report.Held[len(written.Held):], report.Skips[len(written.Skips):]
	if len(report.Failures) > 0 {
		a.WriteLine("")
	}
	a.WriteRows(failureHeader, report.Failures, formatFailureRow)
	if len(report.Held) > 0 {
		a.WriteLine("")
	}
	a.WriteRows([]string{"held since", "sequence", "id", "type"}, report.Held, func(e admin.Event) []string {
		return []string{display.FormatTime(e.Since), fmt.Sprint("#", e.Sequence), e.ID, e.Type}
	})
	if len(report.Skips) > 0 {
		a.WriteLine("")
	}
	a.WriteRows([]string{"skipped at", "subject", "change", "by", "reason"}, report.Skips, func(s admin.Skip) []string {
		change := fmt.Sprintf("cursor from #%d to #%d", s.From, s.To)
		if s.From == s.To && len(s.EventIDs) > 0 {
			change = "event " + s.EventIDs[0]
		}
		return []string{display.FormatTime(s.At), formatOptional(s.Subject), change, s.By, s.Reason}
	})
	if report.Next != written.Next {
		a.WriteLine("")
		a.WriteLine("Next: %s", report.Next)
	}
}
