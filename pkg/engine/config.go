package engine

import (
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/outbound"
	"github.com/understudy/understudy/pkg/policy"
	"github.com/understudy/understudy/pkg/report"
	"github.com/understudy/understudy/pkg/settings"
)

// Config is what the flags and the environment decide.
type Config struct {
	Controllers catalog.Controllers
	Standalone  bool
	// Settings names the controller's namespace and Kyverno's ConfigMaps in it.
	Settings settings.Config
	// ServiceAccount is the controller's own, in that namespace.
	ServiceAccount string
	Workers        int

	// SurveyInterval is how often new kinds and rights are looked for, and ScanInterval how often every
	// rule is run over its triggers again.
	SurveyInterval time.Duration
	ScanInterval   time.Duration

	Compile            policy.Options
	Exceptions         bool
	ExceptionNamespace string
	ProtectManaged     bool
	PullSecrets        []string
	Outbound           outbound.Config
	// Report has the settings of events and reports. The engine fills in the rest.
	Report report.Config

	// Proposed are policies and exceptions that stand in for the cluster's, in a dry run.
	Proposed []*unstructured.Unstructured
}
