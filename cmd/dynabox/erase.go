package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/dynabox/dynabox/internal/admin"
	"github.com/dynabox/dynabox/internal/admin/display"
	"github.com/dynabox/dynabox/internal/erasure"
)

func (a *app) newEraseCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "erase --subject SUBJECT",
		Short: "Delete a subject's data from the table, permanently",
		Long: "Deletes a subject's retained events, snapshots, history, schedules, held events and dead letters, and leaves a record\n" +
			"without their data. It does not reach queues, backups or your own items. It is safe to repeat.",
		Example: formatExamples(`dynabox erase --subject account/7 --reason "request 1042" --stack Shop`,
			"dynabox erase --subject account/7 --source shop.billing --dry-run"),
		Args: acceptArgs(0, 0),
	}
	options := admin.EraseOptions{OnKeyedCounts: func(c erasure.Counts) {
		printProgressNotice(fmt.Sprintf("Found %s, %s and %s. Searching the history, the schedules and the failure records.",
			display.FormatCount(c.Retained, "retained event"), display.FormatCount(c.Snapshots, "snapshot"), display.FormatCount(c.Held, "held event")))
	}}
	cmd.Flags().StringVar(&options.Subject, "subject", "", "the `subject` to erase (required)")
	cmd.Flags().StringVar(&options.Source, "source", "", "the `source`, if it cannot be inferred")
	cmd.Flags().StringVar(&options.Reason, "reason", "", "the `reason` to record permanently")
	cmd.MarkFlagsOneRequired("subject")
	flags := addChangeFlags(cmd)
	cmd.RunE = a.runWithDeployment(func(ctx context.Context, d *admin.Deployment, _ []string) error {
		plan, err := readWithProgress(ctx, "searching", d.PlanErase, options)
		if err != nil {
			return err
		}
		if err := flags.confirmAndApply(ctx, plan.Summary, plan.Apply); err != nil {
			return err
		}
		a.writeChangeResult(flags, plan, "Erased %s.", plan.DescribeCounts())
		return nil
	})
	return cmd
}
