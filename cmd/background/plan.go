package main

import (
	"cmp"
	"fmt"
	"os"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/understudy/understudy/pkg/catalog"
	"github.com/understudy/understudy/pkg/installation"
	"github.com/understudy/understudy/pkg/manifest"
	"github.com/understudy/understudy/pkg/plan"
	"github.com/understudy/understudy/pkg/terminal"
)

// The exit codes of plan, past 0. Those of `kubectl diff` are 1 for changes and more for trouble.
const (
	exitChanges  = 1
	exitFailed   = 2
	exitProblems = 3
)

// inheritedFlags take their defaults from the controller's Deployment. None of them widens what a policy
// may call from the user's machine.
var inheritedFlags = []string{"enablePolicyException", "exceptionNamespace", "protectManagedResources", "enableDeferredLoading", "imagePullSecrets"}

type planOptions struct {
	engineOptions
	view      viewOptions
	files     []string
	recursive bool
}

func newPlanCommand() *cobra.Command {
	options := &planOptions{}
	failed := func(_ *cobra.Command, err error) error { return exitError{exitFailed, err} }
	command := &cobra.Command{
		Use:   "plan [-f FILE|DIR|-]",
		Short: "Show what policies would do to the cluster",
		Long: `Show the objects that would be created, changed, released and deleted, each with its reason. It runs
the controller's engine once and writes nothing. The values of Secrets are masked.

With -f the plan is for those policies, as if they were applied now. Without it, it is for the installed
policies and the TTLs that have passed. A scheduled policy shows what its next run would delete.

Exit status: 0 no changes, 1 changes, 2 no plan could be made, 3 a rule would fail.`,
		Example: `  # What would this policy do?
  background plan -f policy.yaml

  # The same for a chart's policies, as JSON
  helm template ./policies | background plan -f - -o json

  # What would a controller that started now do in one namespace?
  background plan --context staging -n team-a`,
		Args: func(command *cobra.Command, args []string) error {
			if len(args) > 0 {
				return failed(command, fmt.Errorf("unexpected argument %q; each file needs its own -f", args[0]))
			}
			return nil
		},
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(command *cobra.Command, _ []string) error {
			result, err := options.run(command)
			switch {
			case err != nil:
				return failed(command, err)
			case len(result.Problems) > 0:
				return exitError{status: exitProblems}
			case !result.Empty():
				return exitError{status: exitChanges}
			}
			return nil
		},
	}
	command.SetFlagErrorFunc(failed)
	flags := command.Flags()
	flags.SortFlags = false
	flags.StringArrayVarP(&options.files, "filename", "f", nil, "A file or directory of policies, or - for standard input. It can be repeated.")
	flags.BoolVarP(&options.recursive, "recursive", "R", false, "Read the directories within a directory too.")
	cobra.CheckErr(command.MarkFlagFilename("filename", "yaml", "yml", "json"))
	options.view.register(command, "With -f, the namespace of policies that name none. Without it, show only this namespace's objects.",
		"Show every namespace's objects, as is the default.", "json", "yaml")
	options.register(flags)
	flags.Lookup("standalone").Usage = "Plan for a controller that runs with no Kyverno. The default is how the installed one runs."
	flags.Lookup("controllers").Usage = "Any of generate, mutate and cleanup. The default is all three."
	return command
}

func (o *planOptions) run(command *cobra.Command) (*plan.Plan, error) {
	ctx := command.Context()
	if err := o.view.check(); err != nil {
		return nil, err
	}
	var config plan.Config
	var err error
	if len(o.files) > 0 {
		config.Files, err = o.readFiles(command)
	} else if !o.view.allNamespaces {
		config.Namespace = o.view.overrides.Context.Namespace
	}
	if err != nil {
		return nil, err
	}
	base, client, err := o.view.connect()
	if err != nil {
		return nil, err
	}
	if config.Controller, err = o.view.findController(ctx, client); err != nil {
		return nil, err
	}
	if err := o.inherit(command.Flags(), &config.Controller); err != nil {
		return nil, err
	}
	config.Engine, config.Client = o.config, o.client
	planner, err := plan.New(base, config)
	if err != nil {
		return nil, err
	}
	stop := terminal.Progress(ctx, command.ErrOrStderr(), func() string { return fmt.Sprintf("Planning: %d writes so far", planner.Progress()) })
	result, err := planner.Run(ctx)
	if stop(); err != nil {
		return nil, err
	}
	switch out := command.OutOrStdout(); o.view.output {
	case "json":
		return result, result.WriteJSON(out)
	case "yaml":
		return result, result.WriteYAML(out)
	default:
		return result, result.WriteText(terminal.NewWriter(out))
	}
}

func (o *planOptions) readFiles(command *cobra.Command) (manifest.Set, error) {
	// A fault in the kubeconfig is told on connecting, after those in the files.
	namespace, explicit, _ := o.view.loader().Namespace()
	return manifest.Read(o.files, manifest.Options{Stdin: command.InOrStdin(), Recursive: o.recursive, Namespace: cmp.Or(namespace, "default"), Explicit: explicit})
}

// inherit completes the flags from the installed controller. Those that are given win.
func (o *planOptions) inherit(flags *pflag.FlagSet, controller *installation.Controller) error {
	for _, name := range inheritedFlags {
		value, given := controller.Flags[name]
		for variable, flag := range fromEnvironment {
			if flag == name && !given && controller.Env[variable] != "" {
				value, given = controller.Env[variable], true
			}
		}
		if given && !flags.Changed(name) {
			if err := flags.Set(name, value); err != nil {
				return fmt.Errorf("the controller's Deployment: %w", err)
			}
		}
	}
	c := &o.config
	if flags.Changed("standalone") && c.Standalone != controller.Standalone {
		controller.Standalone, controller.Source = c.Standalone, "as --standalone says"
	}
	c.Standalone, c.Settings.Namespace = controller.Standalone, controller.Namespace
	if err := o.complete(flags); err != nil {
		return err
	}
	if !flags.Changed("controllers") {
		c.Controllers = catalog.Controllers{Generate: true, Mutate: true, Cleanup: true}
	}
	c.Settings.Main, c.Settings.Metrics = cmp.Or(os.Getenv("INIT_CONFIG"), controller.Env["INIT_CONFIG"], c.Settings.Main), ""
	return nil
}
