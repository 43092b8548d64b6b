package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"github.com/dynabox/dynabox/cmd/dynabox/internal/terminal"
	"github.com/dynabox/dynabox/internal/admin"
	"github.com/dynabox/dynabox/internal/admin/display"
)

func (a *app) newParkedListCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "list",
		Aliases: []string{"ls"},
		Short:   "List parked events and their reasons",
		Example: formatExamples("dynabox parked list --stack Shop", "dynabox parked list --table outbox --json"),
		Args:    acceptArgs(0, 0),
		RunE: a.runWithDeployment(func(ctx context.Context, d *admin.Deployment, _ []string) error {
			return a.writeList(d.ListParked(ctx, a.JSON), listFormat[admin.Event]{
				header: []string{"parked", "id", "source", "type", "subject", "reason"},
				formatRow: func(e admin.Event) []string {
					return []string{display.FormatTime(e.Since), e.ID, formatOptional(e.Source), formatOptional(e.Type), e.FormatPosition(), e.Reason}
				},
				compare: admin.CompareEventKeys, emptyText: "Nothing is parked.",
			})
		}),
	}
}

func (a *app) newParkedRetryCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "retry ID... | --all",
		Short: "Make parked events pending again",
		Long: "Makes parked events pending again. An unreadable one needs --event with a corrected CloudEvent, which must keep\n" +
			"its id, source, subject and sequence, and its type if it is readable. Start from the output of dynabox show ID --raw.",
		Example: formatExamples("dynabox parked retry 01a3c0de-0000-7000-8000-000000000042 --event event.json --stack Shop",
			"dynabox parked retry --all --dry-run --stack Shop"),
	}
	flags := addParkedFlags(cmd)
	eventPath := cmd.Flags().String("event", "", "publish the corrected event in this `file` instead; - is standard input")
	cmd.MarkFlagsMutuallyExclusive("event", "source")
	cmd.MarkFlagsMutuallyExclusive("event", "subject")
	cmd.RunE = a.runWithDeployment(func(ctx context.Context, d *admin.Deployment, ids []string) error {
		planChange := d.PlanRetry
		if *eventPath != "" {
			if len(ids) != 1 {
				return admin.UsageError("--event corrects one event, so give one id")
			}
			file, err := readEventFile(*eventPath)
			if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
				err = pathErr.Err // the prefix below names the path
			}
			if err != nil {
				return fmt.Errorf("%s: %w", *eventPath, err)
			}
			planChange = func(ctx context.Context, selection admin.ParkedSelection, onProgress admin.ProgressFunc) (*admin.ParkedPlan, error) {
				return d.PlanCorrection(ctx, selection.IDs[0], file, onProgress)
			}
		}
		return a.runParkedChange(ctx, flags, ids, planChange, "Made %s pending again.")
	})
	return cmd
}

func readEventFile(path string) (*admin.EventFile, error) {
	if path == "-" {
		return admin.ReadEventFile(os.Stdin)
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return admin.ReadEventFile(file)
}

func (a *app) newParkedDiscardCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "discard ID... | --all",
		Short:   "Delete parked events",
		Long:    "Saves parked events in a backup file, then deletes them, so they are never published.",
		Example: formatExamples("dynabox parked discard 01a3c0de-0000-7000-8000-000000000042 --stack Shop", "dynabox parked discard --all --backup-dir /var/backups"),
	}
	flags := addParkedFlags(cmd)
	cmd.RunE = a.runWithDeployment(func(ctx context.Context, d *admin.Deployment, ids []string) error {
		return a.runParkedChange(ctx, flags, ids, d.PlanDiscard, "Discarded %s.")
	})
	return cmd
}

// parkedFlags holds the flags of the commands that change parked events.
type parkedFlags struct {
	*selectionFlags
	source, subject string
}

func addParkedFlags(cmd *cobra.Command) *parkedFlags {
	flags := &parkedFlags{selectionFlags: addSelectionFlags(cmd, 0, "every parked event")}
	cmd.Flags().StringVar(&flags.source, "source", "", "only this `source`, so the search for an id ends at its match")
	cmd.Flags().StringVar(&flags.subject, "subject", "", "only this `subject`, whose events are read by key")
	return flags
}

type parkedPlanner func(ctx context.Context, selection admin.ParkedSelection, onProgress admin.ProgressFunc) (*admin.ParkedPlan, error)

// runParkedChange plans, confirms and applies a change, and writes the result. resultFormat takes the event count.
func (a *app) runParkedChange(ctx context.Context, flags *parkedFlags, ids []string, planChange parkedPlanner, resultFormat string) error {
	selection := admin.ParkedSelection{IDs: ids, Source: flags.source, Subject: flags.subject, Preview: newPreview(admin.Event.FormatPreviewLine)}
	plan, err := readWithProgress(ctx, "reading", planChange, selection)
	if err != nil {
		return err
	}
	confirmed, err := flags.confirmPlan(ctx, plan.Summary)
	if err != nil {
		return err
	}
	array := a.NewJSONArray(fmt.Sprintf(`{"dryRun":%t,"events":`, flags.dryRun), "}")
	// This write detects a closed pipe or a full disk before the backup file is created.
	if a.JSON {
		if err := array.Start(); err != nil {
			return err
		}
	}
	var backup *admin.Backup
	if confirmed && plan.NeedsBackup {
		if backup, err = flags.createBackup(); err != nil {
			return err
		}
		defer backup.Close()
	}

	progress, eventCount := terminal.NewProgress("writing", plan.EventCount), 0
	reportEvent := func(event admin.Event) error {
		eventCount++
		if progress.AddCount(1); a.JSON {
			return array.Append(event)
		}
		return nil
	}
	if confirmed {
		err = plan.Apply(ctx, backup, reportEvent)
	} else if a.JSON {
		if err = plan.ForEachEvent(ctx, reportEvent); err != nil {
			progress.Close()
			return err
		}
	}
	if progress.Close(); a.JSON {
		return cmp.Or(err, array.Close(), plan.ExcludedErr)
	}
	a.writeChangeResult(flags.changeFlags, struct{}{}, resultFormat, display.FormatCount(eventCount, "event"))
	return cmp.Or(err, plan.ExcludedErr)
}
