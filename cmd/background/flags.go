package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/spf13/pflag"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/engine"
	"github.com/understudy/understudy/pkg/installation"
	"github.com/understudy/understudy/pkg/outbound"
	"github.com/understudy/understudy/pkg/settings"
)

const defaultWorkers = 64

// engineOptions are the flags that decide what the controller does. `plan` takes them too.
type engineOptions struct {
	config          engine.Config
	client          cluster.Config
	controllers     []string
	deferredLoading bool
}

// controllerOptions add the flags of the process.
type controllerOptions struct {
	engineOptions
	logging loggingOptions

	kubeconfig  string
	retryPeriod time.Duration

	metricsHost, profileHost string
	metricsPort, profilePort int
	noMetrics, profile       bool
	memoryLimit              bool
	memoryRatio              float64
}

// fromEnvironment has the variables that stand for flags. A flag that is given wins.
var fromEnvironment = map[string]string{
	"FLAG_PROTECT_MANAGED_RESOURCES":          "protectManagedResources",
	"FLAG_ENABLE_DEFERRED_LOADING":            "enableDeferredLoading",
	"FLAG_ENABLE_HTTP_IN_NAMESPACED_POLICIES": "allowHTTPInNamespacedPolicies",
	"FLAG_HTTP_BLOCKLIST":                     "httpBlocklist",
	"FLAG_HTTP_ALLOWLIST":                     "httpAllowlist",
	"BACKGROUND_SCAN_INTERVAL":                "backgroundScanInterval",
}

// Kyverno's flags that have no effect here.
var (
	ignoredSwitches = []string{
		"disableLogColor", "enableTracing", "crdWatcher", "enableConfigMapCaching", "openreportsEnabled", "dumpPayload", "autoDeleteWebhooks",
		"disableCertManagerController", "add_dir_header", "alsologtostderr", "logtostderr", "one_output", "skip_headers", "skip_log_headers",
		"legacy_stderr_threshold_behavior",
	}
	ignoredValues = []string{
		"loggingtsFormat", "tracingPort", "tracingAddress", "tracingCreds", "otelConfig", "otelCollector", "transportCreds", "metricsCASecretName",
		"metricsTLSSecretName", "metricsKeyAlgorithm", "metricsRenewBefore", "metricsServerIP", "exemplarFilter", "resyncPeriod",
		"registryCredentialHelpers", "cleanupServerHost", "cleanupServerPort", "maxGlobalContextEntries", "controllerRuntimeMetricsAddress", "serverIP",
		"servicePort", "webhookServerPort", "caSecretName", "tlsSecretName", "renewBefore", "tlsKeyAlgorithm", "log_backtrace_at", "log_dir", "log_file",
		"log_file_max_size", "stderrthreshold", "alsologtostderrthreshold", "vmodule",
	}
)

func (o *engineOptions) register(flags *pflag.FlagSet) {
	c := &o.config
	flags.BoolVar(&c.Standalone, "standalone", false, "Run with no Kyverno: watch triggers, validate policies and write their status.")
	flags.StringSliceVar(&o.controllers, "controllers", nil, "Any of generate, mutate and cleanup. The default is generate,mutate, or all three with --standalone.")
	flags.IntVar(&c.Workers, "genWorkers", defaultWorkers, "Units of work that run at once.")
	flags.Float32Var(&o.client.QPS, "clientRateLimitQPS", 0, "Requests a second to the API server. With 0, the server sets the pace.")
	flags.IntVar(&o.client.Burst, "clientRateLimitBurst", 200, "Burst that goes with --clientRateLimitQPS.")
	flags.DurationVar(&o.client.WatchTimeout, "watchTimeout", 30*time.Second, "How often watches are renewed, and so how long one can stall unnoticed.")
	flags.BoolVar(&c.Exceptions, "enablePolicyException", false, "Honour PolicyExceptions.")
	flags.StringVar(&c.ExceptionNamespace, "exceptionNamespace", "", "Where PolicyExceptions are read; * is everywhere. Classic ones need it set.")
	flags.BoolVar(&c.ProtectManaged, "protectManagedResources", false, "Spare objects labelled as managed by Kyverno from scheduled deletion.")
	flags.BoolVar(&o.deferredLoading, "enableDeferredLoading", true, "Load a context entry only when an expression needs it.")
	flags.BoolVar(&c.Compile.AllowHTTPInNamespaced, "allowHTTPInNamespacedPolicies", false, "Let namespaced CEL policies call services.")
	flags.DurationVar(&c.Outbound.Timeout, "apiCallTimeout", 30*time.Second, "Time allowed for a call to a service or a registry; 0 is no limit.")
	flags.Int64Var(&c.Outbound.MaxResponseBytes, "maxAPICallResponseLength", 2_000_000, "Bytes allowed in a service's reply; 0 is no limit.")
	flags.StringSliceVar(&c.Outbound.Blocklist, "httpBlocklist", outbound.DefaultBlocklist, "Hosts, addresses and ranges that policies may not call.")
	flags.StringSliceVar(&c.Outbound.Allowlist, "httpAllowlist", nil, "URL prefixes that service calls must lie under, if any are given.")
	flags.BoolVar(&c.Outbound.AllowInsecureRegistry, "allowInsecureRegistry", false, "Reach registries over plain HTTP.")
	flags.StringSliceVar(&c.PullSecrets, "imagePullSecrets", nil, "Secrets in the controller's namespace with credentials for registries.")
}

func (o *controllerOptions) register(flags *pflag.FlagSet) {
	o.engineOptions.register(flags)
	o.logging.register(flags)
	c := &o.config
	flags.StringVar(&o.kubeconfig, "kubeconfig", "", "Path of a kubeconfig. The default is KUBECONFIG, or the pod's service account.")
	flags.DurationVar(&o.retryPeriod, "leaderElectionRetryPeriod", 2*time.Second, "How often the Lease is renewed. It lasts six times as long.")
	flags.DurationVar(&c.SurveyInterval, "ttlReconciliationInterval", 10*time.Second, "How often new kinds and rights are looked for.")
	flags.DurationVar(&c.ScanInterval, "backgroundScanInterval", time.Hour, "How often every rule is run over its triggers again.")
	flags.StringSliceVar(&c.Report.OmitEvents, "omitEvents", nil, "Reasons of events that are not sent, such as PolicyApplied.")
	flags.IntVar(&c.Report.MaxQueuedEvents, "maxQueuedEvents", 1000, "Events that may wait to be sent.")
	flags.Float32Var(&c.Report.EventsQPS, "eventsRateLimitQPS", 1000, "Events sent a second.")
	flags.IntVar(&c.Report.EventsBurst, "eventsRateLimitBurst", 2000, "Burst that goes with --eventsRateLimitQPS.")
	flags.StringSliceVar(&c.Report.Reporting, "enableReporting", []string{"generate", "mutateExisting"}, "Rule types that get ephemeral reports, where their CRDs are installed.")
	flags.StringSliceVar(&c.Report.Results, "allowedResults", []string{"pass", "fail", "error", "warn", "skip"}, "Results that are reported.")
	flags.IntVar(&c.Report.MaxReports, "maxBackgroundReports", 10000, "Stored ephemeral reports past which no more are written.")
	flags.StringVar(&o.metricsHost, "metricsHost", "", "Address for /metrics, /healthz and /readyz. The default is all.")
	flags.IntVar(&o.metricsPort, "metricsPort", 8000, "Port for /metrics, /healthz and /readyz.")
	flags.BoolVar(&o.noMetrics, "disableMetrics", false, "Serve the health endpoints only.")
	flags.BoolVar(&o.profile, "profile", false, "Serve pprof.")
	flags.StringVar(&o.profileHost, "profileAddress", "127.0.0.1", "Address for pprof.")
	flags.IntVar(&o.profilePort, "profilePort", 6060, "Port for pprof.")
	flags.BoolVar(&o.memoryLimit, "autoMemLimitEnabled", true, "Take Go's memory limit from the container's.")
	flags.Float64Var(&o.memoryRatio, "autoMemLimitRatio", 0.9, "Share of the container's limit that Go may use.")
	for _, name := range ignoredSwitches {
		flags.Bool(name, false, "")
	}
	for _, name := range ignoredValues {
		flags.String(name, "", "")
	}
	for _, name := range slices.Concat(ignoredSwitches, ignoredValues) {
		flags.Lookup(name).Hidden = true
	}
	// In Kyverno a repeated flag takes its last value, where pflag would join the lists.
	flags.VisitAll(func(flag *pflag.Flag) {
		if list, ok := flag.Value.(pflag.SliceValue); ok {
			flag.Value = lastWins{flag.Value, list}
		}
	})
}

type lastWins struct {
	pflag.Value
	list pflag.SliceValue
}

func (l lastWins) Set(text string) error {
	return l.list.Replace(installation.SplitList(text))
}

// ignored lists the flags that were given and have no effect.
func ignored(flags *pflag.FlagSet) (names []string) {
	flags.Visit(func(flag *pflag.Flag) {
		if flag.Hidden {
			names = append(names, flag.Name)
		}
	})
	return names
}

// complete adds the environment to the flags, and checks them.
func (o *engineOptions) complete(flags *pflag.FlagSet) error {
	for variable, name := range fromEnvironment {
		if flag, value := flags.Lookup(name), os.Getenv(variable); flag != nil && !flag.Changed && value != "" {
			if err := flag.Value.Set(value); err != nil {
				return fmt.Errorf("%s: %w", variable, err)
			}
		}
	}
	c := &o.config
	if !flags.Changed("controllers") {
		c.Controllers = catalog.Controllers{Generate: true, Mutate: true, Cleanup: c.Standalone}
	}
	for _, name := range o.controllers {
		on, known := map[string]*bool{"generate": &c.Controllers.Generate, "mutate": &c.Controllers.Mutate, "cleanup": &c.Controllers.Cleanup}[name]
		if !known {
			return fmt.Errorf("--controllers: %q is not one of generate, mutate and cleanup", name)
		}
		*on = true
	}
	c.Compile.EagerContext = !o.deferredLoading
	c.Settings = settings.Config{
		Namespace: cmp.Or(c.Settings.Namespace, os.Getenv("KYVERNO_NAMESPACE"), "kyverno"),
		Main:      cmp.Or(os.Getenv("INIT_CONFIG"), "kyverno"), Metrics: cmp.Or(os.Getenv("METRICS_CONFIG"), "kyverno-metrics"),
	}
	c.ServiceAccount = cmp.Or(os.Getenv("KYVERNO_SERVICEACCOUNT_NAME"), api.BackgroundController)
	c.Outbound.TokenPath = cmp.Or(os.Getenv("KYVERNO_SCOPED_TOKEN_PATH"), "/var/run/secrets/kyverno/apicall/token")
	switch {
	case c.Controllers == catalog.Controllers{}:
		return errors.New("--controllers names none")
	case c.Workers < 1:
		return errors.New("--genWorkers must be at least 1")
	case o.client.WatchTimeout < time.Second:
		return errors.New("--watchTimeout must be at least 1s")
	}
	_, err := outbound.New(c.Outbound)
	return err
}

func (o *controllerOptions) complete(flags *pflag.FlagSet) error {
	if err := o.engineOptions.complete(flags); err != nil {
		return err
	}
	for name, period := range map[string]time.Duration{
		"leaderElectionRetryPeriod": o.retryPeriod, "ttlReconciliationInterval": o.config.SurveyInterval, "backgroundScanInterval": o.config.ScanInterval,
	} {
		if period <= 0 {
			return fmt.Errorf("--%s must be more than 0", name)
		}
	}
	return nil
}
