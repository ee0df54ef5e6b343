package status

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/sets"
)

// refusal is how the API server words a missing right. The cause has reached the cluster as text.
var refusal = regexp.MustCompile(`cannot (get|list|watch|create|update|patch|delete) resource "([a-z0-9./-]+)" in API group "([a-z0-9.-]*)"`)

var (
	readVerbs = []string{"get", "list", "watch"}
	// writeVerbs are all that a type of rule needs on its targets. Granting only the refused one would lead
	// to the next refusal.
	writeVerbs = map[Type][]string{Generate: {"create", "update", "patch", "delete"}, Mutate: {"update"}, Delete: {"delete"}}
)

// Grant is a ClusterRole that Kyverno's aggregation label hands to a controller.
type Grant = rbacv1.ClusterRole

// grantsFor makes one ClusterRole for each controller and resource. Its name gives its rights, so that
// applying it never takes away what an earlier one has granted.
func grantsFor(rules []*Rule) []Grant {
	type key struct{ controller, group, resource string }
	wanted := map[key]sets.Set[string]{}
	for _, rule := range rules {
		// A cause can quote its policy, so a tenant could word one as a refusal of any right.
		if rule.Namespace != "" || rule.State == Invalid {
			continue
		}
		for _, cause := range append(slices.Collect(maps.Keys(rule.causes)), rule.Cause) {
			for _, match := range refusal.FindAllStringSubmatch(cause, -1) {
				verb, k := match[1], key{"background", match[3], match[2]}
				if rule.Type == Delete {
					k.controller = "cleanup"
				}
				wanted[k] = wanted[k].Union(verbsFor(rule.Type, verb))
			}
		}
	}
	grants := []Grant{}
	for k, verbs := range wanted {
		access := "read"
		if writes := verbs.Clone().Delete(readVerbs...); writes.Len() > 0 {
			access = strings.Join(sets.List(writes), "-")
		}
		resource := strings.TrimSuffix(strings.ReplaceAll(k.resource, "/", "-")+"."+k.group, ".")
		grants = append(grants, Grant{
			APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: "ClusterRole",
			Name:   strings.Join([]string{"understudy", k.controller, resource, access}, ":"),
			Labels: map[string]string{"rbac.kyverno.io/aggregate-to-" + k.controller + "-controller": "true"},
			Rules:  []rbacv1.PolicyRule{{APIGroups: []string{k.group}, Resources: []string{k.resource}, Verbs: sets.List(verbs)}},
		})
	}
	slices.SortFunc(grants, func(a, b Grant) int { return strings.Compare(a.Name, b.Name) })
	return grants
}

// verbsFor takes a refused read to be of a source or a context, except for the list of a scheduled policy.
func verbsFor(ruleType Type, refused string) sets.Set[string] {
	verbs := sets.New(readVerbs...)
	if !verbs.Has(refused) || ruleType == Delete && refused == "list" {
		verbs.Insert(writeVerbs[ruleType]...)
	}
	return verbs.Insert(refused)
}
