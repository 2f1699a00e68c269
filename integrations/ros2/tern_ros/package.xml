<?xml version="1.0"?>
<package format="3">
  <name>tern_ros</name>
  <version>0.3.0</version>
  <description>Nodes that run a detector or a policy with tern. They need the Python package tern-runtime.</description>
  <maintainer email="tern@example.invalid">tern</maintainer>
  <license>MIT</license>
  <exec_depend>rcl_interfaces</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>diagnostic_msgs</exec_depend>
  <exec_depend>launch_xml</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>sensor_msgs</exec_depend>
  <exec_depend>std_msgs</exec_depend>
  <exec_depend>vision_msgs</exec_depend>
  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
