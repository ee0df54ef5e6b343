package classic

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/understudy/understudy/pkg/expr/jmes"
	"github.com/understudy/understudy/pkg/policy"
)

var (
	templateSpec = []string{"spec", "template", "spec"}
	// podSpecs says where each kind of workload has its containers.
	podSpecs = map[string][]string{
		"Pod":                   {"spec"},
		"DaemonSet":             templateSpec,
		"Deployment":            templateSpec,
		"Job":                   templateSpec,
		"ReplicaSet":            templateSpec,
		"ReplicationController": templateSpec,
		"StatefulSet":           templateSpec,
		"CronJob":               {"spec", "jobTemplate", "spec", "template", "spec"},
	}
)

// images gives the variable of that name, which only a workload with containers has.
func images(in *policy.Input) (value any, found bool, err error) {
	path, isWorkload := podSpecs[in.Object.GetKind()]
	if !isWorkload {
		return nil, false, nil
	}
	// A workload of another shape has no images.
	nested, _, _ := unstructured.NestedFieldNoCopy(in.Object.Object, path...)
	spec, _ := nested.(map[string]any)
	all := map[string]any{}
	for _, list := range []string{"initContainers", "containers", "ephemeralContainers"} {
		containers, _ := spec[list].([]any)
		byName := map[string]any{}
		for i, item := range containers {
			container, _ := item.(map[string]any)
			name, _ := container["name"].(string)
			reference, _ := container["image"].(string)
			if strings.TrimSpace(reference) == "" {
				continue
			}
			pointer := fmt.Sprintf("/%s/%s/%d/image", strings.Join(path, "/"), list, i)
			image, err := jmes.ParseImage(reference, in.World.Settings())
			if err != nil {
				return nil, false, at(pointer, err)
			}
			fields := map[string]any{"path": image.Path, "name": image.Name, "reference": image.String(), "jsonPointer": pointer}
			for key, text := range map[string]string{"registry": image.Registry, "tag": image.Tag, "digest": image.Digest} {
				if text != "" {
					fields[key] = text
				}
			}
			fields["referenceWithTag"] = image.Repository() + ":" + image.Tag
			byName[name] = fields
		}
		if len(byName) > 0 {
			all[list] = byName
		}
	}
	return all, len(all) > 0, nil
}
