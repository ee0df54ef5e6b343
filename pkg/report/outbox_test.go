package report

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"go.uber.org/zap"

	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/metrics"
)

// Reports used to leave a tenth of their places to urgent ones, of which there are none.
func TestOnlyEventsLeavePlacesForUrgentOnes(t *testing.T) {
	const size = 100
	log := zap.NewNop()
	r := New(Config{Catalog: catalog.New(catalog.Config{}, nil, log), MaxReports: size, MaxQueuedEvents: size}, log, metrics.New(""))
	for range 2 * size {
		r.reports.add(false, nil)
		r.events.add(false, nil)
	}
	assert.Len(t, r.reports.waiting, size)
	assert.Len(t, r.events.waiting, 90)

	r.events.add(true, nil)
	assert.Len(t, r.events.waiting, 91)
}
