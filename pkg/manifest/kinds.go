package manifest

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/understudy/understudy/pkg/api"
)

// policyKind is a kind that a plan can be made for.
type policyKind struct {
	api.Kind
	shape    reflect.Type
	versions []string
}

var (
	policyVersions  = []string{"v1", "v2beta1"}
	cleanupVersions = []string{"v2", "v2beta1"}
	celVersions     = []string{"v1", "v1beta1", "v1alpha1"}

	policyKinds = []policyKind{
		{api.ClusterPolicyKind, reflect.TypeFor[api.Policy](), policyVersions},
		{api.PolicyKind, reflect.TypeFor[api.Policy](), policyVersions},
		{api.ClusterCleanupPolicyKind, reflect.TypeFor[api.CleanupPolicy](), cleanupVersions},
		{api.CleanupPolicyKind, reflect.TypeFor[api.CleanupPolicy](), cleanupVersions},
		{api.PolicyExceptionKind, reflect.TypeFor[api.PolicyException](), cleanupVersions},
		{api.GeneratingPolicyKind, reflect.TypeFor[api.GeneratingPolicy](), celVersions},
		{api.NamespacedGeneratingPolicyKind, reflect.TypeFor[api.GeneratingPolicy](), celVersions[:2]},
		{api.MutatingPolicyKind, reflect.TypeFor[api.MutatingPolicy](), celVersions},
		{api.NamespacedMutatingPolicyKind, reflect.TypeFor[api.MutatingPolicy](), celVersions[:2]},
		{api.DeletingPolicyKind, reflect.TypeFor[api.DeletingPolicy](), celVersions},
		{api.NamespacedDeletingPolicyKind, reflect.TypeFor[api.DeletingPolicy](), celVersions[:2]},
		{api.CELPolicyExceptionKind, reflect.TypeFor[api.CELPolicyException](), celVersions},
	}

	// otherKinds are the rest of Kyverno's two groups.
	otherKinds = []string{
		api.GlobalContextEntryKind.Name, api.UpdateRequestKind.Name,
		"ValidatingPolicy", "NamespacedValidatingPolicy", "ImageValidatingPolicy", "NamespacedImageValidatingPolicy",
	}
)

// recognize tells a policy from any other document. One that was plainly meant for a policy is an error
// if it is not one.
func recognize(object *unstructured.Unstructured) (kind policyKind, known bool, err error) {
	group, version, _ := strings.Cut(object.GetAPIVersion(), "/")
	var spellings []string
	for _, kind := range policyKinds {
		if kind.Name != object.GetKind() {
			continue
		}
		if kind.Group == group && slices.Contains(kind.versions, version) {
			return kind, true, nil
		}
		spellings = append(spellings, kind.Group+"/"+kind.versions[0])
	}
	ours := group == api.ClassicGroup || group == api.CELGroup
	switch {
	case len(spellings) > 0 && (ours || group == ""):
		err = fmt.Errorf("apiVersion: %q has no %s; use %s", object.GetAPIVersion(), object.GetKind(), strings.Join(spellings, " or "))
	case ours && !slices.Contains(otherKinds, object.GetKind()):
		err = fmt.Errorf("kind: %q is not a kind of %s", object.GetKind(), group)
	}
	return policyKind{}, false, err
}
