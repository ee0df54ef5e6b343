package installation

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

func TestADeploymentsFlagsAreReadAsTheControllerReadsThem(t *testing.T) {
	type way struct{ standalone, cleans, onlyCleans bool }
	for _, test := range []struct {
		args []string
		want way
	}{
		{nil, way{}},
		{[]string{"--standalone"}, way{standalone: true, cleans: true}},
		{[]string{"-standalone=True"}, way{standalone: true, cleans: true}},
		{[]string{"--standalone=1", "--controllers", "generate"}, way{standalone: true}},
		{[]string{"--standalone=false"}, way{}},
		{[]string{"--controllers=generate, cleanup"}, way{cleans: true}},
		{[]string{"--controllers=cleanup,"}, way{cleans: true, onlyCleans: true}},
		{[]string{"--controllers=cleanup", "--controllers=mutate"}, way{}},
	} {
		var deployment appsv1.Deployment
		deployment.Spec.Template.Spec.Containers = []corev1.Container{{Args: test.args}}
		content, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&deployment)
		require.NoError(t, err)

		c := fromDeployment(&unstructured.Unstructured{Object: content})

		assert.Equal(t, test.want, way{c.Standalone, c.Cleans, c.onlyCleans()}, "%q", test.args)
	}
}
