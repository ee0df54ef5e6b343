package main

import (
	"reflect"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-api/pkg/apis/apiextensions/v1"
	"sigs.k8s.io/yaml"

	"github.com/understudy/understudy/pkg/api"
)

type column = apiextensionsv1.CustomResourceColumnDefinition

// definition is one CRD. Its kind's own version is the stored one, as it is in Kyverno, so that
// either project's CRDs can replace the other's.
type definition struct {
	kind       api.Kind
	goType     reflect.Type
	shortName  string
	alsoServed []string
	columns    []column
}

var (
	classicReady   = column{Name: "Ready", Type: "string", JSONPath: `.status.conditions[?(@.type=="Ready")].status`}
	classicMessage = column{Name: "Message", Type: "string", JSONPath: `.status.conditions[?(@.type=="Ready")].message`}
	celReady       = column{Name: "Ready", Type: "boolean", JSONPath: ".status.conditionStatus.ready"}
	celMessage     = column{Name: "Message", Type: "string", JSONPath: ".status.conditionStatus.message"}
	schedule       = column{Name: "Schedule", Type: "string", JSONPath: ".spec.schedule"}
	lastRun        = column{Name: "Last run", Type: "date", JSONPath: ".status.lastExecutionTime"}
	age            = column{Name: "Age", Type: "date", JSONPath: ".metadata.creationTimestamp"}

	policyColumns = []column{
		classicReady,
		{Name: "Generate", Type: "integer", JSONPath: ".status.rulecount.generate"},
		{Name: "Mutate", Type: "integer", JSONPath: ".status.rulecount.mutate"},
		{Name: "Validate", Type: "integer", JSONPath: ".status.rulecount.validate", Priority: 1},
		{Name: "Verify images", Type: "integer", JSONPath: ".status.rulecount.verifyimages", Priority: 1},
		age, classicMessage,
	}
	cleanupColumns    = []column{classicReady, schedule, lastRun, age, classicMessage}
	generatingColumns = []column{
		celReady, {Name: "Synchronize", Type: "boolean", JSONPath: ".spec.evaluation.synchronize.enabled"}, age, celMessage,
	}
	mutatingColumns = []column{
		celReady, {Name: "Existing", Type: "boolean", JSONPath: ".spec.evaluation.mutateExisting.enabled"}, age, celMessage,
	}
	deletingColumns = []column{celReady, schedule, lastRun, age, celMessage}
)

var definitions = []definition{
	{api.ClusterPolicyKind, reflect.TypeFor[api.Policy](), "cpol", []string{"v2beta1"}, policyColumns},
	{api.PolicyKind, reflect.TypeFor[api.Policy](), "pol", []string{"v2beta1"}, policyColumns},
	{api.ClusterCleanupPolicyKind, reflect.TypeFor[api.CleanupPolicy](), "ccleanpol", []string{"v2beta1"}, cleanupColumns},
	{api.CleanupPolicyKind, reflect.TypeFor[api.CleanupPolicy](), "cleanpol", []string{"v2beta1"}, cleanupColumns},
	{api.PolicyExceptionKind, reflect.TypeFor[api.PolicyException](), "polex", []string{"v2beta1"}, []column{
		{Name: "Policy", Type: "string", JSONPath: ".spec.exceptions[0].policyName"}, age,
	}},
	{api.GlobalContextEntryKind, reflect.TypeFor[api.GlobalContextEntry](), "gctxentry", []string{"v2", "v2alpha1"}, []column{
		{Name: "Resource", Type: "string", JSONPath: ".spec.kubernetesResource.resource"},
		{Name: "Refresh", Type: "string", JSONPath: ".spec.apiCall.refreshInterval"},
		age,
	}},
	{api.UpdateRequestKind, reflect.TypeFor[api.UpdateRequest](), "ur", nil, []column{
		{Name: "Policy", Type: "string", JSONPath: ".spec.policy"},
		{Name: "Type", Type: "string", JSONPath: ".spec.requestType"},
		{Name: "State", Type: "string", JSONPath: ".status.state"},
		age,
		{Name: "Message", Type: "string", JSONPath: ".status.message"},
	}},
	{api.GeneratingPolicyKind, reflect.TypeFor[api.GeneratingPolicy](), "gpol", []string{"v1", "v1alpha1"}, generatingColumns},
	{api.NamespacedGeneratingPolicyKind, reflect.TypeFor[api.GeneratingPolicy](), "ngpol", []string{"v1"}, generatingColumns},
	{api.MutatingPolicyKind, reflect.TypeFor[api.MutatingPolicy](), "mpol", []string{"v1", "v1alpha1"}, mutatingColumns},
	{api.NamespacedMutatingPolicyKind, reflect.TypeFor[api.MutatingPolicy](), "nmpol", []string{"v1"}, mutatingColumns},
	{api.DeletingPolicyKind, reflect.TypeFor[api.DeletingPolicy](), "dpol", []string{"v1", "v1alpha1"}, deletingColumns},
	{api.NamespacedDeletingPolicyKind, reflect.TypeFor[api.DeletingPolicy](), "ndpol", []string{"v1"}, deletingColumns},
	{api.CELPolicyExceptionKind, reflect.TypeFor[api.CELPolicyException](), "", []string{"v1", "v1alpha1"}, []column{
		{Name: "Policy", Type: "string", JSONPath: ".spec.policyRefs[0].name"},
		{Name: "Expires", Type: "string", JSONPath: ".spec.expiresAt"},
		age,
	}},
}

// crdFiles has each CRD twice, because a chart can read only its own folder.
func crdFiles() (files, error) {
	crds := files{}
	for _, d := range definitions {
		name := d.kind.GVR().GroupResource().String()
		content, err := yaml.Marshal(map[string]any{
			"apiVersion": apiextensionsv1.SchemeGroupVersion.String(),
			"kind":       "CustomResourceDefinition",
			"metadata":   map[string]any{"name": name, "labels": map[string]string{"app.kubernetes.io/name": "understudy"}},
			"spec":       d.spec(),
		})
		if err != nil {
			return nil, err
		}
		content = append([]byte(generatedHeader), content...)
		crds["crds/"+name+".yaml"] = content
		crds["chart/files/crds/"+name+".yaml"] = content
	}
	return crds, nil
}

func (d definition) spec() apiextensionsv1.CustomResourceDefinitionSpec {
	spec := apiextensionsv1.CustomResourceDefinitionSpec{
		Group: d.kind.Group,
		Scope: apiextensionsv1.ClusterScoped,
		Names: apiextensionsv1.CustomResourceDefinitionNames{
			Kind: d.kind.Name, ListKind: d.kind.Name + "List", Plural: d.kind.Plural, Singular: strings.ToLower(d.kind.Name),
		},
	}
	if d.kind.Namespaced {
		spec.Scope = apiextensionsv1.NamespaceScoped
	}
	if d.shortName != "" {
		spec.Names.ShortNames, spec.Names.Categories = []string{d.shortName}, []string{"kyverno"}
	}

	root := schemaOf(d.goType)
	// A misspelt "spec" is better refused than kept.
	root.XPreserveUnknownFields = nil
	var subresources *apiextensionsv1.CustomResourceSubresources
	if _, found := root.Properties["status"]; found {
		subresources = &apiextensionsv1.CustomResourceSubresources{Status: &apiextensionsv1.CustomResourceSubresourceStatus{}}
	}
	for _, version := range slices.Concat([]string{d.kind.Version}, d.alsoServed) {
		spec.Versions = append(spec.Versions, apiextensionsv1.CustomResourceDefinitionVersion{
			Name:                     version,
			Served:                   true,
			Storage:                  version == d.kind.Version,
			Schema:                   &apiextensionsv1.CustomResourceValidation{OpenAPIV3Schema: &root},
			Subresources:             subresources,
			AdditionalPrinterColumns: d.columns,
		})
	}
	return spec
}
