package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"strconv"
	"sync/atomic"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"github.com/spf13/pflag"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/understudy/understudy/pkg/api"
	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/engine"
	"github.com/understudy/understudy/pkg/leader"
	"github.com/understudy/understudy/pkg/metrics"
)

func runController(ctx context.Context, options *controllerOptions, flags *pflag.FlagSet) error {
	if err := options.complete(flags); err != nil {
		return err
	}
	log, err := options.logging.build()
	if err != nil {
		return err
	}
	log.Info("starting", zap.String("version", buildVersion()))
	if names := ignored(flags); len(names) > 0 {
		log.Info("these flags have no effect", zap.Strings("flags", names))
	}
	if err := control(ctx, options, log); err != nil {
		log.Error("stopping", zap.Error(err))
		return exitError{status: 1}
	}
	log.Info("stopped")
	return nil
}

func control(ctx context.Context, options *controllerOptions, log *zap.Logger) error {
	if options.memoryLimit {
		if _, err := memlimit.Set(memlimit.WithRatio(options.memoryRatio)); err != nil {
			log.Info("Go's memory limit is not set from the container's", zap.Error(err))
		}
	}
	if !options.profile {
		runtime.MemProfileRate = 0 // Nothing could read the samples, and their table takes megabytes.
	}
	go paceCollector(ctx)
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = options.kubeconfig
	base, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, nil).ClientConfig()
	if err != nil {
		return fmt.Errorf("finding the cluster: %w", err)
	}
	base.UserAgent = "understudy/" + buildVersion()

	lease := leader.Config{Namespace: options.config.Settings.Namespace, Name: api.BackgroundController, RetryPeriod: options.retryPeriod}
	if options.config.Controllers == (catalog.Controllers{Cleanup: true}) {
		lease.Name = api.CleanupController
	}
	hostname, _ := os.Hostname() // It only makes the holder easier to recognise.
	lease.Identity = cmp.Or(os.Getenv("KYVERNO_POD_NAME"), hostname+"_"+string(uuid.NewUUID()))
	election, err := leader.New(base, lease)
	if err != nil {
		return err
	}
	base.Wrap(election.Fence)
	m := metrics.New(buildVersion())
	client, err := cluster.New(base, options.client, log, m)
	if err != nil {
		return err
	}
	controller := engine.New(options.config, client, log, m)

	var leading atomic.Bool
	ready := func() error {
		if leading.Load() && !controller.Started() {
			return errors.New("still reading the cluster")
		}
		return client.Healthy()
	}
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	defer stopServing()
	if err := metrics.Serve(serving, log, net.JoinHostPort(options.metricsHost, strconv.Itoa(options.metricsPort)), m.Handler(!options.noMetrics, ready)); err != nil {
		return fmt.Errorf("serving metrics: %w", err)
	}
	if options.profile {
		if err := metrics.Serve(serving, log, net.JoinHostPort(cmp.Or(options.profileHost, "127.0.0.1"), strconv.Itoa(options.profilePort)), metrics.Profiler()); err != nil {
			return fmt.Errorf("serving pprof: %w", err)
		}
	}
	return election.Run(ctx, func(term context.Context) error {
		leading.Store(true)
		m.Leader.Set(1)
		defer m.Leader.Set(0)
		return controller.Run(term, func() bool { return ctx.Err() != nil && election.Holds() })
	})
}
