package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"go.uber.org/zap"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"github.com/understudy/understudy/pkg/cluster"
	"github.com/understudy/understudy/pkg/installation"
	"github.com/understudy/understudy/pkg/metrics"
	"github.com/understudy/understudy/pkg/world"
)

// viewOptions are the flags, most of them kubectl's, of the commands that look at a cluster.
type viewOptions struct {
	kubeconfig          string
	overrides           clientcmd.ConfigOverrides
	allNamespaces       bool
	controllerNamespace string
	output              string
	formats             []string
}

func (o *viewOptions) register(command *cobra.Command, namespaceUsage, allUsage string, formats ...string) {
	flags := command.Flags()
	o.formats = formats
	flags.StringVarP(&o.overrides.Context.Namespace, "namespace", "n", "", namespaceUsage)
	flags.BoolVarP(&o.allNamespaces, "all-namespaces", "A", false, allUsage)
	flags.StringVarP(&o.output, "output", "o", "", "Output format: "+strings.Join(formats, ", ")+".")
	flags.StringVar(&o.controllerNamespace, "controller-namespace", "", "The controller's namespace. The default is KYVERNO_NAMESPACE, or where it is found.")
	flags.StringVar(&o.kubeconfig, "kubeconfig", "", "Path of a kubeconfig. The default is KUBECONFIG, or ~/.kube/config.")
	names := clientcmd.RecommendedConfigOverrideFlags("")
	clientcmd.BindOverrideFlags(&o.overrides, flags, clientcmd.ConfigOverrideFlags{
		CurrentContext:       names.CurrentContext,
		ContextOverrideFlags: clientcmd.ContextOverrideFlags{ClusterName: names.ContextOverrideFlags.ClusterName, AuthInfoName: names.ContextOverrideFlags.AuthInfoName},
		AuthOverrideFlags:    clientcmd.AuthOverrideFlags{Impersonate: names.AuthOverrideFlags.Impersonate, ImpersonateGroups: names.AuthOverrideFlags.ImpersonateGroups},
	})
	for name, complete := range map[string]cobra.CompletionFunc{
		"output": cobra.FixedCompletions(formats, cobra.ShellCompDirectiveNoFileComp), "context": o.completeContext,
		"namespace": o.completeNamespace, "controller-namespace": o.completeNamespace,
	} {
		cobra.CheckErr(command.RegisterFlagCompletionFunc(name, complete))
	}
}

func (o *viewOptions) check() error {
	if o.output != "" && !slices.Contains(o.formats, o.output) {
		return fmt.Errorf("--output: %q is not one of %s", o.output, strings.Join(o.formats, ", "))
	}
	return nil
}

func (o *viewOptions) loader() clientcmd.ClientConfig {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = o.kubeconfig
	return clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &o.overrides)
}

// connect sends nothing yet.
func (o *viewOptions) connect() (*rest.Config, *cluster.Client, error) {
	klog.SetLogger(logr.Discard()) // What client-go would log comes back as an error too.
	base, err := o.loader().ClientConfig()
	if err != nil {
		return nil, nil, fmt.Errorf("finding the cluster: %w", err)
	}
	base.UserAgent = "understudy-cli/" + buildVersion()
	client, err := cluster.New(base, cluster.Config{}, zap.NewNop(), metrics.New(""))
	return base, client, err
}

func (o *viewOptions) findController(ctx context.Context, client *cluster.Client) (installation.Controller, error) {
	return installation.Find(ctx, client, cmp.Or(o.controllerNamespace, os.Getenv("KYVERNO_NAMESPACE")))
}

func (o *viewOptions) completeContext(*cobra.Command, []string, string) ([]string, cobra.ShellCompDirective) {
	config, err := o.loader().RawConfig()
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	return slices.Sorted(maps.Keys(config.Contexts)), cobra.ShellCompDirectiveNoFileComp
}

func (o *viewOptions) completeNamespace(command *cobra.Command, _ []string, typed string) (names []string, _ cobra.ShellCompDirective) {
	_, client, err := o.connect()
	if err == nil {
		_, err = client.List(command.Context(), cluster.Query{Resource: world.Namespaces}, func(namespace metav1.Object) error {
			if strings.HasPrefix(namespace.GetName(), typed) {
				names = append(names, namespace.GetName())
			}
			return nil
		})
	}
	if err != nil {
		return nil, cobra.ShellCompDirectiveError
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
