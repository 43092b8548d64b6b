package main

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/dynabox/dynabox/internal/admin"
	"github.com/dynabox/dynabox/internal/admin/display"
	"github.com/dynabox/dynabox/internal/table"
)

func (a *app) newScheduleListCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the scheduled events by due time",
		Example: formatExamples("dynabox schedule list --stack Shop", "dynabox schedule list --due-before now",
			"dynabox schedule list --subject order/42 --due-before +2d --json"),
		Args: acceptArgs(0, 0),
	}
	var filter table.ScheduleFilter
	cmd.Flags().StringVar(&filter.Source, "source", "", "only this `source`")
	cmd.Flags().StringVar(&filter.Subject, "subject", "", "only this `subject`")
	addTimeFlag(cmd, &filter.DueFrom, display.ParseDueTime, "due-from", "only those due at or after this time, such as now, +2h or -2h")
	addTimeFlag(cmd, &filter.DueBefore, display.ParseDueTime, "due-before", "only those due before this time")
	cmd.RunE = a.runWithDeployment(func(ctx context.Context, d *admin.Deployment, _ []string) error {
		return a.writeList(d.StreamSchedules(ctx, filter), listFormat[admin.Schedule]{
			header: []string{"due", "source", "key", "type", "subject", "error"},
			formatRow: func(s admin.Schedule) []string {
				return []string{display.FormatTime(s.DueAt), s.Source, s.Key, formatOptional(s.Type), formatOptional(s.Subject), formatOptional(s.Error)}
			},
			emptyText: "There are no matching schedules.",
		})
	})
	return cmd
}

func (a *app) newScheduleCancelCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "cancel KEY --source SOURCE",
		Short:   "Cancel a scheduled event",
		Long:    "Deletes the version of a schedule that the plan shows. It fails if that version fires or is replaced first.",
		Example: formatExamples("dynabox schedule cancel expire/42 --source shop.orders --stack Shop"),
		// The key is not trimmed, because it can start or end with a space.
		Args: func(cmd *cobra.Command, args []string) error { return acceptArgs(1, 1)(cmd, slices.Clone(args)) },
	}
	source := cmd.Flags().String("source", "", "the `source` that scheduled it (required)")
	flags := addChangeFlags(cmd)
	cmd.RunE = a.runWithDeployment(func(ctx context.Context, d *admin.Deployment, args []string) error {
		plan, err := d.PlanScheduleCancel(ctx, table.ScheduleID{Source: *source, Key: args[0]})
		if err != nil {
			return err
		}
		if err := flags.confirmAndApply(ctx, plan.Summary, plan.Apply); err != nil {
			return err
		}
		a.writeChangeResult(flags, plan, "Cancelled.")
		return nil
	})
	return cmd
}
