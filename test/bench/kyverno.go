package main

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/pflag"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/understudy/understudy/test/harness"
	"github.com/understudy/understudy/test/process"
)

const (
	startTimeout = 90 * time.Second
	// ttlDiscovery replaces Kyverno's minute, which passes before it watches any kind for TTLs.
	ttlDiscovery = 10 * time.Second
)

// role is one of Kyverno's controllers.
type role string

const (
	admissionRole  role = "admission"
	backgroundRole role = "background"
	cleanupRole    role = "cleanup"
)

// account is also the name of the role's Deployment and, but for admission, of its Lease.
func (r role) account() string { return "kyverno-" + string(r) + "-controller" }

func userOf(namespace, account string) string {
	return "system:serviceaccount:" + namespace + ":" + account
}

type kyvernoOptions struct {
	binaries  map[role]*string
	manifests []string
	repeats   int
	maxSize   int
}

func (k *kyvernoOptions) addFlags() {
	k.binaries = map[role]*string{}
	for _, r := range []role{admissionRole, backgroundRole, cleanupRole} {
		k.binaries[r] = pflag.String("kyverno-"+string(r), "", "Kyverno's "+string(r)+" controller")
	}
	pflag.StringSliceVar(&k.manifests, "kyverno-manifests", nil, "files or folders with Kyverno's CRDs and then its rendered chart; all sides run on them")
	pflag.IntVar(&k.repeats, "kyverno-repeats", 1, "runs of each workload by Kyverno")
	pflag.IntVar(&k.maxSize, "kyverno-max-size", 1000, "the largest size at which Kyverno runs, as its time grows with the square")
}

func (k *kyvernoOptions) has(r role) bool { return *k.binaries[r] != "" }

func (k *kyvernoOptions) validate() error {
	for r, binary := range k.binaries {
		if !k.has(r) {
			continue
		}
		if _, err := os.Stat(*binary); err != nil {
			return fmt.Errorf("--kyverno-%s: %w", r, err)
		}
		if len(k.manifests) == 0 {
			return fmt.Errorf("--kyverno-%s needs --kyverno-manifests", r)
		}
	}
	if k.has(backgroundRole) && !k.has(admissionRole) {
		return errors.New("--kyverno-background needs --kyverno-admission")
	}
	return nil
}

// allows is whether a side can run a scenario.
func (k *kyvernoOptions) allows(who side, mode harness.Mode, size int) bool {
	if who == oursBeside {
		return k.has(admissionRole)
	}
	return !who.isKyverno() || k.has(roleFor(mode)) && size <= k.maxSize
}

func roleFor(mode harness.Mode) role {
	if mode == harness.WithCleanup {
		return cleanupRole
	}
	return backgroundRole
}

func (t *trial) spawnKyverno(ctx context.Context) error {
	r := roleFor(t.mode)
	var err error
	if t.controller, err = t.startKyverno(ctx, r); err != nil {
		return err
	}
	t.user = userOf(harness.Namespace, r.account())
	return t.awaitLease(ctx, t.controller, r.account())
}

// startKyverno starts a role with the environment of its Deployment, on loopback.
func (t *trial) startKyverno(ctx context.Context, r role) (*harness.Controller, error) {
	kubeconfig, err := t.ServiceAccountKubeconfig(ctx, harness.Namespace, r.account())
	if err != nil {
		return nil, err
	}
	port, err := process.FreePort()
	if err != nil {
		return nil, err
	}
	service, flags := "kyverno-svc", []string{"--profileAddress=127.0.0.1"}
	serving := func(prefix string) []string {
		secret := service + "." + harness.Namespace + ".svc.kyverno-tls-"
		return []string{
			"--serverIP=" + process.Loopback(port), prefix + "ServerHost=127.0.0.1", prefix + "ServerPort=" + strconv.Itoa(port),
			"--caSecretName=" + secret + "ca", "--tlsSecretName=" + secret + "pair",
		}
	}
	const noRuntimeMetrics, omitEvents = "--controllerRuntimeMetricsAddress=0", "--omitEvents=PolicyApplied,PolicySkipped"
	switch r {
	case admissionRole:
		flags = slices.Concat(flags, serving("--webhook"), t.reportingFlags(), []string{
			noRuntimeMetrics, omitEvents,
			"--backgroundServiceAccountName=" + harness.User,
			"--reportsServiceAccountName=" + userOf(harness.Namespace, "kyverno-reports-controller"),
		})
	case backgroundRole:
		flags = slices.Concat(flags, t.reportingFlags(), []string{noRuntimeMetrics, omitEvents})
	case cleanupRole:
		service = r.account()
		flags = slices.Concat(flags, serving("--cleanup"), []string{"--ttlReconciliationInterval=" + ttlDiscovery.String()})
	}
	// Without its rate limit, the admission controller floods the API server in a rotation, and loses its Lease.
	if t.side == kyvernoTuned && r != admissionRole {
		flags = append(flags, "--clientRateLimitQPS=100000", "--clientRateLimitBurst=100000")
		if r == backgroundRole {
			flags = append(flags, "--genWorkers=50")
		}
	}
	controller, err := t.StartController(ctx, harness.ControllerOptions{
		Name: r.account() + "-0", Binary: *t.kyverno.binaries[r], Kubeconfig: kubeconfig, Args: flags,
		Env: []string{
			"KYVERNO_DEPLOYMENT=" + r.account(), "KYVERNO_SERVICEACCOUNT_NAME=" + r.account(),
			"KYVERNO_ROLE_NAME=kyverno:" + string(r) + "-controller", "KYVERNO_SVC=" + service,
		},
	})
	if err == nil {
		t.closers = append(t.closers, controller.Kill)
	}
	return controller, err
}

// awaitLease waits until a controller that has just been started takes or renews a Lease.
func (t *trial) awaitLease(ctx context.Context, controller *harness.Controller, name string) error {
	since := time.Now()
	return controller.Await(ctx, startTimeout, func(ctx context.Context) error {
		lease, err := t.Client.CoordinationV1().Leases(harness.Namespace).Get(ctx, name, metav1.GetOptions{})
		if err == nil && (lease.Spec.RenewTime == nil || lease.Spec.RenewTime.Time.Before(since)) {
			return errors.New("the Lease is not held")
		}
		return err
	})
}

// admit starts Kyverno's admission controller, if the side depends on it, and waits until its
// webhook covers a resource.
func (t *trial) admit(ctx context.Context, resource string) error {
	if t.side != oursBeside && !t.side.isKyverno() {
		return nil
	}
	admission, err := t.startKyverno(ctx, admissionRole)
	if err != nil {
		return err
	}
	err = admission.Await(ctx, startTimeout, func(ctx context.Context) error {
		configuration, err := t.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations().
			Get(ctx, "kyverno-resource-validating-webhook-cfg", metav1.GetOptions{})
		if err != nil {
			return err
		}
		for _, webhook := range configuration.Webhooks {
			for _, rule := range webhook.Rules {
				if slices.Contains(rule.Resources, resource) {
					return handshake(ctx, webhook.ClientConfig)
				}
			}
		}
		return fmt.Errorf("no webhook covers %s", resource)
	})
	if err != nil {
		return err
	}
	// The API server takes a moment to learn of a webhook.
	if err := pause(ctx, time.Second); err != nil {
		return err
	}
	return t.awaitQuiet(ctx, admission, userOf(harness.Namespace, admissionRole.account()))
}

// handshake fails until a webhook has its certificate, which can be after it is registered.
func handshake(ctx context.Context, webhook admissionv1.WebhookClientConfig) error {
	roots := x509.NewCertPool()
	if webhook.URL == nil || !roots.AppendCertsFromPEM(webhook.CABundle) {
		return errors.New("the webhook has no URL or no CA")
	}
	address, err := url.Parse(*webhook.URL)
	if err != nil {
		return err
	}
	conn, err := (&tls.Dialer{Config: &tls.Config{RootCAs: roots}}).DialContext(ctx, "tcp", address.Host)
	if err != nil {
		return err
	}
	return conn.Close()
}
