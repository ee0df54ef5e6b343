// Command background is Understudy: a background controller for Kyverno policies, with commands to
// preview and to inspect what it does.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
)

// version is set by the linker for a release.
var version string

// exitError ends the process with a status of its own. Its cause may be nil.
type exitError struct {
	status int
	cause  error
}

func (e exitError) Error() string { return fmt.Sprint(e.cause) }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	root := newRootCommand()
	root.SetArgs(doubleDashes(root, os.Args[1:]))
	err := root.ExecuteContext(ctx)
	exit := exitError{status: 1, cause: err}
	if err == nil {
		return
	}
	if errors.As(err, &exit); exit.cause != nil {
		fmt.Fprintln(os.Stderr, "error:", exit.cause)
	}
	os.Exit(exit.status)
}

func newRootCommand() *cobra.Command {
	options := &controllerOptions{}
	root := &cobra.Command{
		Use:   "background",
		Short: "A background controller for Kyverno policies",
		Long: "Understudy generates resources and keeps them in step, mutates existing ones, and deletes those that expire.\n" +
			"With no command it runs the controller. It takes Kyverno's flags, with one dash or two.",
		Version: buildVersion(), Args: cobra.NoArgs, SilenceUsage: true, SilenceErrors: true,
		RunE: func(command *cobra.Command, _ []string) error {
			return runController(command.Context(), options, command.Flags())
		},
	}
	options.register(root.Flags())
	root.Flags().Bool("version", false, "Print the version.")
	root.AddCommand(newPlanCommand(), newStatusCommand())
	return root
}

func buildVersion() string {
	if info, ok := debug.ReadBuildInfo(); version == "" && ok {
		return info.Main.Version
	}
	return version
}

// doubleDashes lets long flags have one dash, as they can in Kyverno.
func doubleDashes(root *cobra.Command, args []string) []string {
	if command, _, err := root.Find(args); err == nil && command != root {
		return args
	}
	doubled := make([]string, len(args))
	for i, arg := range args {
		name, _, _ := strings.Cut(strings.TrimPrefix(arg, "-"), "=")
		if doubled[i] = arg; strings.HasPrefix(arg, "-") && (root.Flags().Lookup(name) != nil || name == "help") {
			doubled[i] = "-" + arg
		}
	}
	return doubled
}
