// Package install tests what a platform team installs: the chart, the image, the dashboard and the
// alerts. The tests need Linux, helm, prometheus and promtool, so they are behind the build tag
// "install". Run them with 'make test-install'.
package install
