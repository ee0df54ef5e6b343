package main

import (
	"encoding/json"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"

	"github.com/understudy/understudy/pkg/status"
	"github.com/understudy/understudy/pkg/terminal"
)

func newStatusCommand() *cobra.Command {
	view := &viewOptions{}
	command := &cobra.Command{
		Use:   "status",
		Short: "Show how each policy and rule is doing",
		Long: `Show, for each rule, its targets, the work that is waiting or failing, the oldest wait and the
commonest cause. A missing right comes with the ClusterRole that grants it.

It reads only the cluster, and so also works while the controller is down.`,
		Example: `  # The cluster-wide policies, and those of the current namespace
  background status

  # Every policy, with more columns
  background status -A -o wide

  # The ClusterRoles that the controller lacks
  background status -A -o json | jq '.grants[]'`,
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(command *cobra.Command, _ []string) error { return runStatus(command, view) },
	}
	command.Flags().SortFlags = false
	view.register(command, "Show this namespace's policies beside the cluster-wide ones. The default is the context's.",
		"Show the policies of every namespace.", "json", "yaml", "wide")
	return command
}

func runStatus(command *cobra.Command, view *viewOptions) error {
	ctx, out := command.Context(), command.OutOrStdout()
	if err := view.check(); err != nil {
		return err
	}
	_, client, err := view.connect()
	if err != nil {
		return err
	}
	var config status.Config
	if !view.allNamespaces {
		if config.Namespace, _, err = view.loader().Namespace(); err != nil {
			return err
		}
	}
	if config.Controller, err = view.findController(ctx, client); err != nil {
		return err
	}
	stop := terminal.Progress(ctx, command.ErrOrStderr(), func() string { return "Reading the cluster" })
	result, err := status.Read(ctx, client, config)
	if stop(); err != nil {
		return err
	}
	switch view.output {
	case "json":
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		return encoder.Encode(result)
	case "yaml":
		text, err := yaml.Marshal(result)
		if err == nil {
			_, err = out.Write(text)
		}
		return err
	default:
		return result.WriteText(terminal.NewWriter(out), view.output == "wide")
	}
}
