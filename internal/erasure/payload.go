package erasure

import (
	"context"
	"fmt"

	"github.com/dynabox/dynabox/internal/payload"
)

// maxBufferedObjects is the number of objects at which a pass stops listing them.
const maxBufferedObjects = 10_000

func (p *pass) countObjects(ctx context.Context) error {
	for versions, err := range p.payloads.ListSubjectVersions(ctx, p.table, p.request.SubjectID) {
		if err != nil {
			return fmt.Errorf("payloads: %w", err)
		}
		p.report.Payloads += len(versions)
	}
	return nil
}

// fenceObjects returns objects of the subject to which no later transaction can refer. They can be deleted once a
// later pass finds no item.
func (e *Eraser) fenceObjects(ctx context.Context) (objects []payload.Version, _ error) {
	for versions, err := range e.payloads.ListSubjectVersions(ctx, e.table, e.request.SubjectID) {
		if err == nil {
			err = payload.AbortUploads(ctx, e.table, versions)
		}
		if err != nil {
			return nil, fmt.Errorf("payloads: %w", err)
		}
		if objects = append(objects, versions...); len(objects) >= maxBufferedObjects {
			break
		}
	}
	return objects, nil
}
