package admin

import (
	"cmp"
	"context"
	"slices"

	"github.com/dynabox/dynabox/internal/admin/doctor"
	"github.com/dynabox/dynabox/internal/admin/health"
	"github.com/dynabox/dynabox/internal/manifest/stackoutput"
)

// NewHealthChecker returns a checker that can be called repeatedly.
func (d *Deployment) NewHealthChecker(ctx context.Context) (health.Checker, error) {
	tables, err := d.openAllTables(ctx)
	return health.Checker{Config: d.config, Stack: d.outputs, Tables: tables, FormatCommand: d.FormatCommand, DescribeError: d.DescribeError}, err
}

// DoctorOptions names the functions and the schedule rule of an outbox that no stack describes.
type DoctorOptions struct{ Relay, Sweeper, Schedule string }

// DoctorReport is the result of [Deployment.RunDoctor].
type DoctorReport struct {
	Healthy  bool             `json:"healthy"`
	Findings []doctor.Finding `json:"findings"`
}

// RunDoctor checks the configuration of every resource. It only reads.
func (d *Deployment) RunDoctor(ctx context.Context, options DoctorOptions) (DoctorReport, error) {
	stack := d.outputs
	if len(stack.Outboxes)+len(stack.Consumers) == 0 {
		return DoctorReport{}, errNoTable
	}
	stack.Outboxes = mapSlice(stack.Outboxes, func(o stackoutput.Outbox) stackoutput.Outbox {
		o.Relay, o.Sweeper, o.Schedule = cmp.Or(o.Relay, options.Relay), cmp.Or(o.Sweeper, options.Sweeper), cmp.Or(o.Schedule, options.Schedule)
		return o
	})
	findings := doctor.Doctor{Config: d.config, FormatCommand: d.FormatCommand, DescribeError: d.DescribeError}.RunChecks(ctx, stack)
	return DoctorReport{!slices.ContainsFunc(findings, doctor.Finding.IsProblem), findings}, ctx.Err()
}
