package main

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
)

const kustomization = `apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - install.yaml
`

// variants gives helm's arguments for each folder of plain manifests. None holds the CRDs or the
// Namespace: applying them could overwrite Kyverno's, and deleting them would take policies along.
var variants = map[string][]string{
	"beside-kyverno":         nil,
	"beside-kyverno-cleanup": {"--set=controllers={generate,mutate,cleanup}"},
	"standalone":             {"--set=standalone=true,crds.install=false"},
	"monitoring": {
		"--api-versions=monitoring.coreos.com/v1/ServiceMonitor,monitoring.coreos.com/v1/PrometheusRule",
		"--show-only=templates/monitoring.yaml",
	},
}

func plainFiles(ctx context.Context, dir string) (files, error) {
	plain := files{}
	for name, args := range variants {
		var stderr strings.Builder
		helm := exec.CommandContext(ctx, "helm", append([]string{
			"template", "understudy", filepath.Join(dir, "chart"), "--namespace=kyverno",
		}, args...)...)
		helm.Stderr = &stderr
		rendered, err := helm.Output()
		if err != nil {
			return nil, fmt.Errorf("rendering %s: %w\n%s", name, err, &stderr)
		}
		plain[name+"/install.yaml"] = []byte(generatedHeader + withoutBlankLines(string(rendered)))
		plain[name+"/kustomization.yaml"] = []byte(generatedHeader + kustomization)
	}
	return plain, nil
}

// withoutBlankLines removes what differs between releases of helm.
func withoutBlankLines(text string) string {
	var kept strings.Builder
	for line := range strings.Lines(text) {
		if strings.TrimSpace(line) != "" {
			kept.WriteString(line)
		}
	}
	return kept.String()
}
