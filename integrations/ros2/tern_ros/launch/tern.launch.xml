<launch>
  <arg name="node" default="detect" description="detect or policy"/>
  <arg name="model" description="An ONNX file"/>
  <arg name="backend" default="auto"/>
  <arg name="precision" default="fp32"/>
  <arg name="image" default="image" description="The topic that the detector reads"/>
  <node pkg="tern_ros" exec="$(var node)" output="screen">
    <param name="model" value="$(var model)"/>
    <param name="backend" value="$(var backend)"/>
    <param name="precision" value="$(var precision)"/>
    <remap from="image" to="$(var image)"/>
  </node>
</launch>
